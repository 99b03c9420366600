// The gRPC frontend: PubSubService, AdminService, health checks and server reflection.
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "server/auth/authenticator.h"
#include "server/auth/certificates.h"
#include "server/broker/broker.h"
#include "server/broker/status_source.h"
#include "server/broker/websub_admin.h"

namespace subgate {

// The policy for the HTTP/2 receive window, which limits how far a client may send ahead of the
// gateway. server/config resolves kAuto.
enum class Window : uint8_t { kAuto, kFixed, kGrowing };

struct GrpcOptions {
  // Each is HOST:PORT or unix:PATH. Port 0 lets the kernel choose a free port.
  std::vector<std::string> listen = {};
  int threads = 1;
  absl::Duration heartbeat = absl::Seconds(15);
  absl::Duration max_stream_age = absl::ZeroDuration();  // Of Subscribe calls. Zero is no limit.
  size_t max_connections = 100'000;
  size_t max_calls = 200'000;                 // Open calls per method.
  size_t max_memory_bytes = size_t{1} << 30;  // Of the whole process.
  Window window = Window::kAuto;
  // If set, the TCP listeners use TLS.
  std::shared_ptr<const TlsMaterial> tls = {};
};

// The dependencies of AdminService, other than the broker.
struct AdminSources {
  WebSubAdmin& websub;
  const StatusSource& status;
};

// Destroying it cancels the remaining calls and joins its threads.
class GrpcServer {
 public:
  // If it cannot listen on one of the addresses, the error names that address and the cause.
  static absl::StatusOr<std::unique_ptr<GrpcServer>> Start(const GrpcOptions& options,
                                                           Authenticator& authenticator,
                                                           Broker& broker,
                                                           const AdminSources& sources,
                                                           const Environment& environment);
  virtual ~GrpcServer() = default;

  // GrpcOptions::listen, with the ports that the kernel chose.
  virtual const std::vector<std::string>& addresses() const = 0;

  // The server must have started with TLS. Whether clients need certificates does not change.
  virtual absl::Status ReplaceTls(const TlsMaterial& material) = 0;

  // Shuts down gracefully, through the phases in drain.h. Call it after Broker::BeginDrain(). It
  // returns when no call is open, and within `timeout`.
  virtual void Drain(absl::Duration timeout) = 0;
};

}  // namespace subgate
