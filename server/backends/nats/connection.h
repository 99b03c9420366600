// A connection to a NATS cluster. It reconnects indefinitely, and buffers nothing while it is
// disconnected.
#pragma once

#include <cstddef>
#include <functional>
#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "server/backends/nats/message.h"
#include "server/backends/nats/options.h"
#include "server/util/clock.h"
#include "server/util/scoped_handle.h"

namespace subgate::nats {

// Operations are queued, and the connection's own thread performs them in order. The queue has no
// limit, so callers must bound their outstanding operations.
//
// Each completion callback runs exactly once, possibly inside the call. Callbacks may call the
// connection, and must not block. While it is disconnected, operations fail immediately with
// NATS_UNAVAILABLE. An operation that fails because of a disconnect may have reached the server.
//
// Thread-safe.
class Connection {
 public:
  using DoneCallback = std::function<void(absl::Status)>;
  using ResponseCallback = std::function<void(absl::StatusOr<InboundMessage>)>;
  using MessageHandler = std::function<void(InboundMessage)>;

  struct Config {
    // The connection's name in the log and in NATS's monitoring.
    std::string name = {};
    // If true, all handlers share one thread and receive messages in arrival order. Otherwise each
    // subscription has its own thread, so use only a few.
    bool ordered = false;
    // Runs on the connection's thread after each connect, once all subscriptions are restored, and
    // after each disconnect. Switching servers also reports false and then true, although
    // CheckReady() stays OK.
    std::function<void(bool connected)> on_state_change = {};
    // Requires `ordered`. Runs after a handler when no further message is known to be pending.
    std::function<void()> on_idle = {};
    // If true, connects and server switches are routine, and are logged at debug level.
    bool switches_often = false;
  };

  // Returns immediately, and connects in the background. Fails only if `options` are invalid.
  static absl::StatusOr<std::unique_ptr<Connection>> Open(const ConnectionOptions& options,
                                                          Config config, Clock& clock);
  // Calls Close().
  virtual ~Connection() = default;
  // Fails all outstanding and future operations, and waits for running callbacks to return. Must
  // not be called from a callback.
  virtual void Close() = 0;

  // Returns OK while connected to NATS 2.11 or later, and otherwise the cause.
  virtual absl::Status CheckReady() const = 0;
  // Blocks until it has connected, or has tried each server once. FAILED_PRECONDITION is permanent:
  // a server is too old, or rejected the credentials.
  virtual absl::Status WaitForFirstAttempt() = 0;
  // The last server's limit of OutboundMessage::payload_size(), or 0 before the first connect.
  virtual size_t max_payload() const = 0;
  // Moves to another server if one is available. Use it when the current server appears to be
  // partitioned from its cluster.
  virtual void SwitchServer() = 0;

  // Runs `write` on the connection's thread, unless it is disconnected. `done`, which may be null,
  // receives the error, or OK once the server has read everything that `write` wrote.
  virtual void Post(std::function<absl::Status(MessageWriter&)> write, DoneCallback done) = 0;
  // Posts a copy of `message`.
  virtual void Publish(const OutboundMessage& message, DoneCallback done) = 0;
  // Calls `done` with OK once the server has processed all earlier operations.
  void Flush(DoneCallback done);

  // Sends a copy of `message` with a unique reply subject. `on_response` receives the first
  // response, NO_RESPONDERS or REQUEST_TIMEOUT.
  virtual void Request(const OutboundMessage& message, absl::Duration timeout,
                       ResponseCallback on_response) = 0;
  // The blocking form of Request(). Must not be called from a callback.
  absl::StatusOr<InboundMessage> RequestAndWait(const OutboundMessage& message,
                                                absl::Duration timeout);

  // The subscription is restored after each reconnect, and may be created while disconnected.
  // `queue_group` may be empty. The handle must not outlive the connection, and `handler` may still
  // run shortly after the handle is released.
  virtual ScopedHandle Subscribe(std::string subject, std::string queue_group,
                                 MessageHandler handler) = 0;
};

// Returns 22 random letters and digits, for use as a subject token.
std::string GenerateUniqueToken();

}  // namespace subgate::nats
