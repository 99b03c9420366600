// One subscription to a durable, and its flow control.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <list>
#include <memory>
#include <optional>
#include <utility>

#include "absl/status/status.h"
#include "absl/time/time.h"
#include "server/broker/subscription.h"
#include "server/util/check.h"

namespace subgate::durable {

class Consumer;
using ConsumerQueue = std::list<Consumer*>;

// Only Wake() is thread-safe. The engine lock guards the rest.
class Consumer : public std::enable_shared_from_this<Consumer> {
 public:
  // A `max_in_flight` of 0 selects the adaptive limit.
  Consumer(uint32_t id, Waker waker, int max_in_flight)
      : id_(id), waker_(std::move(waker)), max_in_flight_(max_in_flight) {}

  uint32_t id() const { return id_; }
  void Wake() const { waker_(); }

  bool has_adaptive_limit() const { return max_in_flight_ == 0; }
  // The adaptive limit is about the number of acks in the last second. It stays at 1 for a consumer
  // that takes a second per message, and doubles with each round trip for a fast one.
  int64_t GetInFlightLimit(absl::Time now) const {
    if (!has_adaptive_limit()) return max_in_flight_;
    return static_cast<int64_t>(std::clamp(GetAckRate(now) + 0.25, 1.0, kMaxAdaptiveLimit));
  }
  // Returns the number of further messages that it may receive. The result can be negative.
  int64_t GetCapacity(absl::Time now) const {
    if (leaving_ || !end_status_.ok() || has_isolated_message_) return 0;
    return GetInFlightLimit(now) - in_flight_count_;
  }

  int64_t in_flight_count() const { return in_flight_count_; }
  void AddInFlight(bool isolated) {
    SUBGATE_DCHECK(!has_isolated_message_ && (!isolated || in_flight_count_ == 0));
    ++in_flight_count_;
    has_isolated_message_ = isolated;
  }
  void RemoveInFlight() {
    SUBGATE_DCHECK(in_flight_count_ > 0);
    --in_flight_count_;
    has_isolated_message_ = false;
  }

  // Records an ack, nack or reject. `finished` is true if the message left the backlog.
  void RecordResponse(absl::Time now, bool finished) {
    if (now > last_response_time_) {
      ack_rate_ = GetAckRate(now);
      last_response_time_ = now;
    }
    if (finished) ++ack_rate_;
  }
  absl::Time last_response_time() const { return last_response_time_; }

  // After a LEAVE, it receives no more messages, and the end of its stream is not a failure.
  bool leaving() const { return leaving_; }
  void BeginLeaving() { leaving_ = true; }
  // Not OK once the engine has ended the subscription.
  const absl::Status& end_status() const { return end_status_; }
  void set_end_status(absl::Status status) { end_status_ = std::move(status); }

  // True if its last Dequeue() was empty, so it must be woken when it can receive a message.
  bool needs_wake() const { return needs_wake_; }
  void set_needs_wake(bool needs_wake) { needs_wake_ = needs_wake; }
  // Both are idempotent. A consumer is only ever in the queue of its durable.
  void JoinQueue(ConsumerQueue& queue) {
    if (!queue_entry_) queue_entry_ = queue.insert(queue.end(), this);
  }
  void LeaveQueue(ConsumerQueue& queue) {
    if (queue_entry_) queue.erase(*queue_entry_);
    queue_entry_.reset();
  }

 private:
  static constexpr double kMaxAdaptiveLimit = 65'536;

  double GetAckRate(absl::Time now) const {
    if (ack_rate_ == 0 || now <= last_response_time_) return ack_rate_;
    return ack_rate_ * std::exp(-absl::ToDoubleSeconds(now - last_response_time_));
  }

  const uint32_t id_;
  const Waker waker_;
  const int max_in_flight_;
  bool leaving_ = false;
  absl::Status end_status_;
  bool needs_wake_ = false;
  std::optional<ConsumerQueue::iterator> queue_entry_;
  int64_t in_flight_count_ = 0;
  bool has_isolated_message_ = false;
  absl::Time last_response_time_ = absl::InfinitePast();
  // The acks as of `last_response_time_`. Each decays exponentially, to 1/e after one second.
  double ack_rate_ = 0;
};

}  // namespace subgate::durable
