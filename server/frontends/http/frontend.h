// The HTTP frontend: the WebSub hub, webhooks, /topics, and the follower of external URLs.
#pragma once

#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "server/auth/authenticator.h"
#include "server/auth/certificates.h"
#include "server/broker/broker.h"
#include "server/broker/websub_admin.h"
#include "server/frontends/http/options.h"

namespace subgate::websub {

// The destructor closes the connections and releases the messages in flight.
class Frontend {
 public:
  // Starts listening, and resumes the stored callbacks, pings and follows. It serves HTTPS if
  // `certificates` is not null. An error names the flag that caused it.
  static absl::StatusOr<std::unique_ptr<Frontend>> Start(
      const Options& options, Broker& broker, Authenticator& authenticator,
      std::shared_ptr<const Certificates> certificates, const Environment& environment);
  virtual ~Frontend() = default;

  // The IP:PORT that it listens on.
  virtual const std::string& address() const = 0;
  // Random, persistent across restarts, and shared by the gateways of a cluster.
  virtual const std::string& gateway_id() const = 0;
  // All calls to it must have returned before the frontend is destroyed.
  virtual WebSubAdmin& admin() = 0;

  // Makes new requests fail with 503, and waits up to `timeout` until no request or delivery is in
  // flight. Call it after Broker::BeginDrain().
  virtual void Drain(absl::Duration timeout) = 0;
};

}  // namespace subgate::websub
