// The interface through which a frontend receives the messages of a live or durable subscription.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "absl/time/time.h"
#include "server/broker/durables.h"
#include "server/broker/limits.h"
#include "server/util/bytes.h"

namespace subgate {

struct SubscribeOptions {
  std::vector<std::string> patterns = {};
  std::string queue_group = {};
  // Attach to this durable subscription, creating it with `patterns` if it does not exist.
  std::string durable = {};
  // Live only: when the buffer is full, drop the oldest messages instead of pausing publishers.
  bool drop_oldest = false;
  // Durable only: the limit of unacknowledged messages. 0 adapts it to the consumer's ack rate.
  int max_in_flight = 0;
  // The subscriber's address or name, for the log.
  std::string peer = {};

  // Live only: subjects that match these are not delivered, and it is not counted as a receiver.
  std::vector<std::string> excluded = {};
  // Durable only: the owner, if this call creates the durable.
  std::string owner = {};
  // Durable only: if set, an error from it rejects the subscription. It receives the durable's
  // settings and, if this call would create it, the number of durables that its owner has. It runs
  // again if those have changed before the consumer is attached.
  std::function<absl::Status(const DurableConfig&, std::optional<size_t> owned)> may_attach = {};
};

// Validates `options`, for every backend.
absl::Status CheckSubscribeOptions(const SubscribeOptions& options, const Limits& limits);

// The state of a live subscription, for the status page.
struct SubscriptionInfo {
  std::vector<std::string> patterns;
  std::string queue_group;
  std::string peer;
  bool drop_oldest = false;
  size_t buffered_bytes = 0;
  size_t buffer_limit_bytes = 0;
  std::optional<absl::Duration> oldest_age;
};

struct SubscriptionList {
  size_t count = 0;  // The number of all live subscriptions.
  std::vector<SubscriptionInfo> slowest;
};

struct Notice {
  enum class Kind : uint8_t { kSubscribed, kDropped, kGap };
  Kind kind;
  int64_t dropped_count = 0;
  absl::Duration ack_wait = {};  // With kSubscribed, on a durable subscription.
};

// At most one of `records`, `notice` and `end` is set. If none is, the queue is empty.
struct Delivery {
  // Each element is a sequence of whole records.
  std::vector<Bytes> records;
  size_t message_count = 0;
  std::optional<Notice> notice;
  // If not OK, the subscription has ended for this reason.
  absl::Status end;

  bool empty() const { return records.empty() && !notice && end.ok(); }
};

// Tells the frontend to call Dequeue() or to check ended(). It is called on any thread, with no
// backend lock held, possibly before Subscribe() returns or shortly after the subscription is
// destroyed. It must not block, but may call Dequeue().
using Waker = std::function<void()>;

// Destroying it unsubscribes: a queue group member's buffered messages go to other members, and a
// durable consumer's unacknowledged messages are requeued. That may call the wakers of other
// subscriptions, so hold no lock. Thread-safe, with one Dequeue() at a time.
class Subscription {
 public:
  virtual ~Subscription() = default;

  // The first delivery is kSubscribed, or the end. Later ones hold up to `max_bytes` of records,
  // but at least one message. Call it only after the previous delivery was written, because the
  // backend treats each call as progress. It may resume publishers, so hold no lock. After an empty
  // delivery, the waker runs when there is more. It also runs when the backend ends the
  // subscription.
  virtual Delivery Dequeue(size_t max_bytes) = 0;

  // Returns an error once the backend has ended the subscription. A frontend that is blocked in a
  // write checks this, since it cannot call Dequeue().
  virtual absl::Status ended() const = 0;
};

}  // namespace subgate
