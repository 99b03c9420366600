// Applies backpressure to publishers, and evicts the subscribers that keep them paused for too
// long.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "server/router/delivery_plan.h"
#include "server/router/subscriber_registry.h"
#include "server/util/rate_limited_log.h"

namespace subgate::router {

// Runs a periodic check only while a subscriber is full or the memory budget is exceeded.
// Thread-safe.
class Watchdog : public std::enable_shared_from_this<Watchdog> {
 public:
  explicit Watchdog(std::shared_ptr<SubscriberRegistry> registry);

  // Rejects `batch` if pausing its publisher would not bound memory. A null `publisher` stands for
  // a unary call, which cannot be paced.
  absl::Status Admit(const Batch& batch, const DeliveryPlan& plan,
                     const PublisherState* publisher) const;
  // Keeps `token` until the queues and the budget that `pressure` lists have capacity.
  void PausePublisher(const Backpressure& pressure, BackpressureToken token);
  // For messages from a cluster, whose publishers cannot be paused: evicts overloaded subscribers
  // and starts to watch the full ones.
  void WatchUnpaced(const Backpressure& pressure);
  // Schedules a check if the memory budget is exceeded. Call it after each delivery.
  void CheckBudget();

 private:
  struct SlowSubscriberState {
    // The most recent publisher that it paused. Empty on a cluster.
    std::string publisher;
    absl::Duration pacing_duration;
    // The part of `pacing_duration` during which another receiver of a paused publisher was idle.
    absl::Duration blocking_duration;
    absl::Time last_full_time;
  };

  absl::Status AdmitUnpaced(const DeliveryPlan& plan) const;
  void WatchFullQueues(const Backpressure& pressure) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void ScheduleCheck() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void RunCheck();
  // Evicts the subscriber if it passed a limit. Returns whether it must be checked again.
  bool CheckSlowSubscriber(SubscriberQueue& queue, SlowSubscriberState& state, absl::Time now,
                           absl::Duration elapsed);
  bool HasIdleReceiver(const DelayedReceivers& receivers) const;
  void EvictForMemory(absl::Time now);

  const std::shared_ptr<SubscriberRegistry> registry_;
  Clock& clock_;
  MemoryBudget& memory_;
  RateLimitedLog pacing_log_{absl::Seconds(1)};

  // Only RunCheck() uses these members. The map's keys are subscriber ids.
  absl::flat_hash_map<uint64_t, SlowSubscriberState> slow_subscribers_;
  absl::Time last_check_time_ = absl::InfinitePast();
  // Writes in flight to evicted subscribers, which are freed by `pending_free_deadline_`.
  size_t pending_free_bytes_ = 0;
  absl::Time pending_free_deadline_;

  mutable Mutex mutex_;
  // Subscribers that were full since the last check, each with the publisher that it paused.
  absl::flat_hash_map<uint64_t, std::string> newly_full_ ABSL_GUARDED_BY(mutex_);
  std::vector<BackpressureToken> budget_tokens_ ABSL_GUARDED_BY(mutex_);
  bool check_scheduled_ ABSL_GUARDED_BY(mutex_) = false;
};

}  // namespace subgate::router
