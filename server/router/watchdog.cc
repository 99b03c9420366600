#include "server/router/watchdog.h"

#include <algorithm>
#include <utility>

#include "absl/strings/str_cat.h"

namespace subgate::router {
namespace {

using wire::Reason;

constexpr absl::Duration kCheckInterval = absl::Milliseconds(20);
constexpr absl::Duration kStallTimeout = absl::Seconds(5);
constexpr absl::Duration kMaxBlockingDuration = absl::Seconds(10);
// A younger backlog is only a burst, which pausing its publishers clears.
constexpr absl::Duration kMinBacklogAge = absl::Seconds(1);
// How long a frontend may take to cancel a write to an evicted subscriber.
constexpr absl::Duration kWriteCancelTimeout = absl::Seconds(1);
// How long a subscriber paces publishers before that is logged.
constexpr absl::Duration kPacingLogDelay = absl::Seconds(1);
constexpr size_t kMaxBudgetTokens = 4096;
// A paused batch of this size uses less memory than its stream does.
constexpr size_t kSmallBatchBytes = size_t{16} << 10;

constexpr char kRemedy[] =
    "; read faster, share the work in a queue group, or use a durable subscription or DROP_OLDEST";

}  // namespace

Watchdog::Watchdog(std::shared_ptr<SubscriberRegistry> registry)
    : registry_(std::move(registry)),
      clock_(registry_->environment().clock),
      memory_(registry_->environment().memory) {}

absl::Status Watchdog::Admit(const Batch& batch, const DeliveryPlan& plan,
                             const PublisherState* publisher) const {
  // A stream is paused only after its batch was accepted, so many streams could exceed any budget.
  const size_t slack =
      std::max(memory_.limit() / 2, 8 * registry_->environment().limits.max_batch_bytes);
  if (batch.bytes().size() > kSmallBatchBytes && memory_.used() > memory_.limit() + slack) {
    for (size_t i = 0; i < batch.size(); ++i) {
      if (batch.entry(i).is_reply) continue;
      return wire::Error(Reason::kMemoryBudget,
                         "the gateway's buffers far exceed their memory budget; retry later, or "
                         "send smaller batches");
    }
  }
  return publisher == nullptr ? AdmitUnpaced(plan) : absl::OkStatus();
}

absl::Status Watchdog::AdmitUnpaced(const DeliveryPlan& plan) const {
  if (const SubscriberQueue* const queue = plan.FindOverloadedQueue()) {
    return wire::Error(Reason::kSubscriberFull,
                       absl::StrCat(DescribeSubscription(*queue),
                                    " is full and too many calls already wait for it; retry "
                                    "later, or publish on a stream, which is paced"));
  }
  if (!plan.paced() || !memory_.exceeded()) return absl::OkStatus();
  const Lock lock(mutex_);
  if (budget_tokens_.size() < kMaxBudgetTokens &&
      memory_.used() < memory_.limit() + memory_.limit() / 4) {
    return absl::OkStatus();
  }
  return wire::Error(Reason::kMemoryBudget,
                     "the gateway's buffers are at their memory budget; retry later, or publish on "
                     "a stream, which is paced");
}

void Watchdog::PausePublisher(const Backpressure& pressure, BackpressureToken token) {
  registry_->metrics().paused_publishes.Add();
  for (const auto& queue : pressure.full_queues) {
    queue->PauseWhileFull(token, pressure.delayed_receivers);
  }
  const Lock lock(mutex_);
  if (pressure.over_budget) budget_tokens_.push_back(std::move(token));
  WatchFullQueues(pressure);
}

void Watchdog::WatchUnpaced(const Backpressure& pressure) {
  if (pressure.full_queues.empty()) return;
  for (const auto& queue : pressure.full_queues) {
    if (!queue->overloaded()) continue;
    registry_->Evict(
        *queue, Reason::kSlowSubscriber,
        absl::StrCat("the subscriber's backlog far exceeded its buffer of ", queue->capacity(),
                     " bytes, and a cluster cannot pace publishers", kRemedy));
  }
  const Lock lock(mutex_);
  WatchFullQueues(pressure);
}

void Watchdog::WatchFullQueues(const Backpressure& pressure) {
  for (const auto& queue : pressure.full_queues) newly_full_[queue->id()] = pressure.publisher;
  ScheduleCheck();
}

void Watchdog::CheckBudget() {
  if (!memory_.exceeded()) return;
  const Lock lock(mutex_);
  ScheduleCheck();
}

void Watchdog::ScheduleCheck() {
  if (std::exchange(check_scheduled_, true)) return;
  clock_.After(kCheckInterval, [weak = weak_from_this()] {
    if (const std::shared_ptr<Watchdog> self = weak.lock()) self->RunCheck();
  });
}

void Watchdog::RunCheck() {
  const absl::Time now = clock_.Now();
  // The cap excludes the time during which no check was scheduled.
  const absl::Duration elapsed = std::min(now - last_check_time_, 5 * kCheckInterval);
  last_check_time_ = now;
  {
    const Lock lock(mutex_);
    for (auto& [id, publisher] : newly_full_) {
      SlowSubscriberState& state = slow_subscribers_[id];
      state.publisher = std::move(publisher);
      state.last_full_time = now;
    }
    newly_full_.clear();
  }
  for (auto next = slow_subscribers_.begin(); next != slow_subscribers_.end();) {
    const auto current = next++;
    const std::shared_ptr<SubscriberQueue> queue = registry_->table().Find(current->first);
    const bool keep =
        queue != nullptr && CheckSlowSubscriber(*queue, current->second, now, elapsed);
    if (!keep) slow_subscribers_.erase(current);
  }
  if (memory_.exceeded()) EvictForMemory(now);

  std::vector<BackpressureToken> released;  // Destroyed after the lock is released.
  const Lock lock(mutex_);
  check_scheduled_ = false;
  const bool exceeded = memory_.exceeded();
  if (!exceeded) released.swap(budget_tokens_);
  if (exceeded || !slow_subscribers_.empty() || !newly_full_.empty()) ScheduleCheck();
}

bool Watchdog::HasIdleReceiver(const DelayedReceivers& receivers) const {
  // A durable subscription can always store more, whatever its consumers do.
  if (receivers.durable) return true;
  if (receivers.subscriber_id == 0) return false;
  const std::shared_ptr<SubscriberQueue> other = registry_->table().Find(receivers.subscriber_id);
  return other != nullptr && other->unwritten_bytes() == 0;
}

bool Watchdog::CheckSlowSubscriber(SubscriberQueue& queue, SlowSubscriberState& state,
                                   absl::Time now, absl::Duration elapsed) {
  if (!queue.full()) return now - state.last_full_time < kStallTimeout;
  state.last_full_time = now;
  const bool was_logged = state.pacing_duration >= kPacingLogDelay;
  state.pacing_duration += elapsed;
  if (!was_logged && state.pacing_duration >= kPacingLogDelay && !state.publisher.empty()) {
    pacing_log_.Write(LogLevel::kWarning, DescribeSubscription(queue), " of ", queue.options().peer,
                      " has a full buffer and is pacing ", state.publisher);
  }

  const SubscriberQueue::Snapshot snapshot = queue.GetSnapshot();
  const bool is_blocking = std::ranges::any_of(
      snapshot.delayed_receivers,
      [this](const DelayedReceivers& receivers) { return HasIdleReceiver(receivers); });
  if (is_blocking) state.blocking_duration += elapsed;

  const bool stalled = now - snapshot.stalled_since >= kStallTimeout;
  if (!stalled && state.blocking_duration < kMaxBlockingDuration) return true;
  registry_->Evict(
      queue, Reason::kSlowSubscriber,
      absl::StrCat(
          "the subscriber's buffer of ", queue.capacity(), " bytes was full and it ",
          stalled ? "read nothing for " : "delayed other live or durable subscriptions for ",
          absl::FormatDuration(stalled ? kStallTimeout : kMaxBlockingDuration), kRemedy));
  return false;
}

void Watchdog::EvictForMemory(absl::Time now) {
  if (now >= pending_free_deadline_) pending_free_bytes_ = 0;
  struct EvictionCandidate {
    absl::Time since;
    size_t writing_bytes;
    std::shared_ptr<SubscriberQueue> queue;
  };
  std::vector<EvictionCandidate> candidates;
  for (std::shared_ptr<SubscriberQueue>& queue : registry_->table().ListQueues(1)) {
    const SubscriberQueue::Snapshot snapshot = queue->GetSnapshot();
    // A DROP_OLDEST subscriber pauses no publisher, so it is a candidate at any backlog age.
    if (now - snapshot.backlog_since >= kMinBacklogAge || queue->options().drop_oldest) {
      candidates.push_back({.since = snapshot.backlog_since,
                            .writing_bytes = snapshot.writing_bytes,
                            .queue = std::move(queue)});
    }
  }
  std::ranges::sort(candidates, {}, &EvictionCandidate::since);
  for (const EvictionCandidate& candidate : candidates) {
    if (memory_.used() <= memory_.limit() + pending_free_bytes_) return;
    registry_->Evict(*candidate.queue, Reason::kMemoryBudget,
                     absl::StrCat("the gateway's buffers reached their budget of ", memory_.limit(),
                                  " bytes and this subscriber had the oldest backlog", kRemedy));
    if (pending_free_bytes_ == 0) pending_free_deadline_ = now + kWriteCancelTimeout;
    pending_free_bytes_ += candidate.writing_bytes;
  }
}

}  // namespace subgate::router
