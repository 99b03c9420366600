// The parameter and result types of subgate::client::Client.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "subgate/message.h"
#include "subgate/reason.h"

namespace subgate::client {

// A received message. It points into the receive buffer, and is valid until the handler returns.
using Message = wire::MessageView;
// A message to send. It does not own its bytes, which are copied before the call returns.
using OutgoingMessage = wire::OutgoingMessage;
using Header = wire::Header;
// Returns the stable reason of a failure, such as "NO_RESPONDERS".
using wire::ReasonOf;

// A message that owns its bytes, so it can outlive the handler. Copies share the bytes.
class OwnedMessage : public Message {
 public:
  OwnedMessage() = default;
  explicit OwnedMessage(std::string_view encoded)
      : bytes_(std::make_shared<const std::string>(encoded)) {
    Parse(*bytes_);
  }
  explicit OwnedMessage(const Message& message) : OwnedMessage(message.encoded()) {}

 private:
  std::shared_ptr<const std::string> bytes_;
};

// The files are in PEM format, and are reloaded every 5 seconds for new connections.
struct TlsOptions {
  // The CA certificates that verify the gateway. If empty, the system's are used.
  std::string ca_file = {};
  // The client's certificate and private key, for mutual TLS.
  std::string cert_file = {};
  std::string key_file = {};
  // The expected name in the gateway's certificate. The default is the host in `address`.
  std::string server_name = {};
};

struct ClientOptions {
  // HOST:PORT or unix:PATH.
  std::string address = "127.0.0.1:50051";
  // Sent with every call as `authorization: Bearer TOKEN`.
  std::string token = {};
  // A file that contains the token, and is reloaded when it changes. It overrides `token`.
  std::string token_file = {};
  // If unset, the connection is not encrypted.
  std::optional<TlsOptions> tls = {};
  // The timeout of Connect(), Subscribe(), admin calls and each step of closing.
  absl::Duration timeout = absl::Seconds(10);
  // How long publishes and acknowledgements are retried while the gateway is unreachable.
  absl::Duration retry_timeout = absl::Seconds(30);
  // A subscription reconnects if it receives no message or heartbeat for this long.
  absl::Duration heartbeat_timeout = absl::Seconds(40);
  // Publishing blocks while more than this many bytes are unconfirmed.
  size_t publish_buffer_bytes = size_t{4} << 20;
  // Lets the flow control window grow from 64 KiB to megabytes, for high-latency links.
  bool large_window = false;
  // Assigns a unique id to each published message that has none, which makes it safe to retry.
  bool automatic_ids = false;
  // Receives asynchronous errors. It must not throw. If unset, they are printed to standard error.
  std::function<void(const absl::Status&)> on_error = {};
};

// A precondition on a message. If it is not met, the publish fails with FAILED_PRECONDITION.
enum class Require : uint8_t { kNothing = 0, kReceiver = 1, kStorage = 2 };

// `duplicate` is true if the message has the subject and id of a recent one and was not delivered
// again.
using PublishCallback = std::function<void(const absl::Status& status, bool duplicate)>;

// The durable subscriptions whose acknowledgements a publish waits for.
struct WaitFor {
  // If empty, all that match, except HTTP callbacks.
  std::vector<std::string> durables = {};
  absl::Duration timeout = absl::Seconds(5);
};

struct PublishOptions {
  Require require = Require::kNothing;
  std::optional<WaitFor> wait_for = {};
};

// The outcome of a message in one awaited durable subscription.
struct Confirmation {
  enum class Outcome : uint8_t {
    kAcknowledged = 1,
    kDeadLettered = 2,
    kTimedOut = 3,
    kDropped = 4,
    kNotMatched = 5,
    kDuplicate = 6,  // The outcome of the first copy is unknown.
  };
  std::string durable;
  Outcome outcome = Outcome::kTimedOut;
  absl::Duration elapsed;
  std::string reason;  // Set with kDeadLettered.
};

struct PublishResult {
  std::optional<int> receiver_count;  // Unset if unknown.
  bool stored = false;
  bool duplicate = false;
  std::vector<Confirmation> confirmations;
};

// A point in a live subscription at which messages are, or may be, missing.
struct Gap {
  enum class Cause : uint8_t {
    kReconnected,  // Resubscribed after a connection failure or a gateway shutdown.
    kTooSlow,      // Resubscribed after the gateway disconnected it as a slow subscriber.
    kDropped,      // With `drop_oldest`: the buffer was full.
    kOutage,       // The gateway was disconnected from NATS or a bridged Redis server.
  };
  Cause cause = Cause::kReconnected;
  int64_t dropped_count = 0;  // Known only with kDropped.
  std::string description;
};

struct SubscribeOptions {
  // Subjects or patterns. A message that matches several arrives once.
  std::vector<std::string> subjects = {};
  // Each message is delivered to only one of the subscribers in the same queue group.
  std::string queue_group = {};
  // When the buffer is full, drop the oldest messages instead of applying backpressure.
  bool drop_oldest = false;
  // If positive, the subscription ends after this many messages.
  int64_t max_messages = 0;
  // Runs in order with the handler. If unset, gaps go to `on_error` as DATA_LOSS.
  std::function<void(const Gap&)> on_gap = {};
};

struct ConsumeOptions {
  // The durable subscription, which is created on first use.
  std::string durable = {};
  // If empty, attaches to the existing durable subscription.
  std::vector<std::string> subjects = {};
  // The maximum number of unacknowledged messages. If 0, the limit adapts to about the number
  // handled in one second.
  int max_in_flight = 0;
  // If positive, the consumer stops after this many messages.
  int64_t max_messages = 0;
};

// A durable handler's decision about a message.
struct Verdict {
  enum class Action : uint8_t { kAck, kNack, kReject, kStop };

  static Verdict Ack() { return {}; }
  // Redeliver the message after `delay`, or after the durable's backoff if `delay` is unset.
  static Verdict Nack(std::string reason, std::optional<absl::Duration> delay = {}) {
    return {Action::kNack, std::move(reason), delay};
  }
  // The failure is permanent: move the message to the dead letters.
  static Verdict Reject(std::string reason) { return {Action::kReject, std::move(reason), {}}; }
  // Stop this consumer, and release the message without counting an attempt.
  static Verdict Stop() { return {.action = Action::kStop}; }

  Action action = Action::kAck;
  std::string reason = {};
  std::optional<absl::Duration> delay = {};
};

constexpr int kAllReplies = -1;

struct RequestOptions {
  absl::Duration timeout = absl::Seconds(5);
  // The number of replies to wait for, or kAllReplies for all that arrive before the timeout.
  int max_replies = 1;
};

// A reply or a failure. If `status` is OK and `message` is null, the request timed out after at
// least one reply.
struct Reply {
  absl::Status status;               // The gateway's error, or the responder's.
  const Message* message = nullptr;  // Valid until the callback returns.
  bool more = false;                 // The callback will run again.
};

using MessageHandler = std::function<void(const Message&)>;
// An error becomes the status of the request.
using RequestHandler = std::function<absl::StatusOr<std::string>(const Message&)>;
using DurableHandler = std::function<Verdict(const Message&)>;
using ReplyCallback = std::function<void(const Reply&)>;

}  // namespace subgate::client
