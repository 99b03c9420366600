// One TCP connection to one NATS server, through nats.c. It never reconnects, because nats.c's
// reconnect logic buffers publishes and cannot leave a server that still responds.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/status/statusor.h"
#include "server/backends/nats/message.h"
#include "server/backends/nats/options.h"
#include "server/backends/nats/url.h"

struct __natsConnection;    // NOLINT(bugprone-reserved-identifier): nats.c's name.
struct __natsSubscription;  // NOLINT(bugprone-reserved-identifier)

namespace subgate::nats {

struct SubscriptionSpec {
  std::string subject;
  std::string queue_group;  // Empty for none.
  std::function<void(InboundMessage)> handler;
};

// Calls may block for a few seconds. Not thread-safe.
class ServerConnection final : public MessageWriter {
 public:
  struct Options {
    // These three are as in Connection::Config.
    std::string name;
    bool ordered;
    std::function<void()> on_idle;
    // Runs on a nats.c thread when the connection closes or the server enters lame duck mode.
    std::function<void()> on_interrupted;
  };

  // Returns UNAVAILABLE if the server cannot be reached, and FAILED_PRECONDITION if it is too old
  // or rejects the credentials. The error does not include the server's address.
  static absl::StatusOr<std::unique_ptr<ServerConnection>> Connect(
      const Url& url, const ConnectionOptions& connection_options, const Options& options);
  // Waits for the running handlers to return.
  ~ServerConnection() override;

  const Url& url() const { return url_; }
  size_t max_payload() const { return max_payload_; }
  // True once the server has announced its shutdown.
  bool is_lame_duck() const;
  // Returns the HOST:PORT of each other server that this server has advertised.
  std::vector<std::string> GetDiscoveredServers() const;

  absl::Status Write(const OutboundMessage& message) override;
  absl::Status Subscribe(uint64_t id, std::shared_ptr<const SubscriptionSpec> spec);
  // Drains a queue subscription, because no other member will receive its in-flight messages.
  void Unsubscribe(uint64_t id);
  // Waits until the server has read all writes. After an error, destroy the connection.
  absl::Status Flush();
  // Fails if the messages that wait for handlers exceed their memory limit. Call it often, and
  // destroy the connection after an error.
  absl::Status CheckBacklog();

 private:
  class CallbackState;
  class Dispatcher;

  struct ActiveSubscription {
    __natsSubscription* handle;
    bool has_queue_group;
  };

  ServerConnection(Url url, const Options& options);

  const Url url_;
  const std::shared_ptr<CallbackState> callback_state_;
  __natsConnection* connection_ = nullptr;
  size_t max_payload_ = 0;
  absl::flat_hash_map<uint64_t, ActiveSubscription> subscriptions_;
  // nats.c's reader thread may use these until they are closed and a Flush() has followed.
  std::vector<__natsSubscription*> closing_subscriptions_;
  // The dispatchers of subscriptions that closed before their completion callback was set.
  std::vector<std::unique_ptr<Dispatcher>> orphaned_dispatchers_;
  uint64_t received_bytes_at_last_check_ = 0;
  // Reused buffers for the null-terminated strings that nats.c requires.
  std::string subject_;
  std::string reply_;
  std::string header_name_;
  std::string header_value_;
};

}  // namespace subgate::nats
