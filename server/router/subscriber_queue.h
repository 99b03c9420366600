// The buffer of one live subscriber, and the publishers that are paused while it is full.
#pragma once

#include <atomic>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "server/broker/backpressure_token.h"
#include "server/broker/broker.h"
#include "server/router/live_metrics.h"
#include "server/router/patterns.h"
#include "server/router/record_queue.h"
#include "server/router/request_load.h"
#include "server/util/mutex.h"

namespace subgate::router {

// The other receivers of a paused publisher, which get no messages until it resumes.
struct DelayedReceivers {
  uint64_t subscriber_id = 0;  // One of its live subscribers, or 0.
  bool durable = false;        // Whether a durable subscription stores its messages.
};

// Thread-safe.
class SubscriberQueue : public std::enable_shared_from_this<SubscriberQueue> {
 public:
  // The state that the watchdog evaluates.
  struct Snapshot {
    // When the oldest unwritten message was queued, or the infinite future.
    absl::Time backlog_since;
    // Since when the queue has been full with no Dequeue() call, or the infinite future.
    absl::Time stalled_since;
    size_t writing_bytes;
    // One entry for each paused publisher.
    std::vector<DelayedReceivers> delayed_receivers;
  };
  struct PausedPublisher {
    BackpressureToken token;
    DelayedReceivers delayed_receivers;
  };
  // What the queue contained when it ended.
  struct Backlog {
    std::vector<Chunk> chunks;
    std::vector<PausedPublisher> paused_publishers;
  };

  SubscriberQueue(uint64_t id, SubscribeOptions options, size_t capacity, Waker waker,
                  const Environment& environment, std::shared_ptr<LiveMetrics> metrics);

  uint64_t id() const { return id_; }
  const SubscribeOptions& options() const { return options_; }
  bool Excludes(std::string_view subject) const {
    return !options_.excluded.empty() && excluded_.Matches(subject);
  }
  size_t capacity() const { return capacity_; }
  RequestLoad& request_load() { return request_load_; }

  // These take no lock, so the values can be slightly stale.
  size_t unwritten_bytes() const { return unwritten_bytes_.load(std::memory_order_relaxed); }
  bool full() const { return full_.load(std::memory_order_relaxed); }
  // Whether the queue is so far over capacity that publishes which cannot be paced are rejected.
  bool overloaded() const { return overloaded_.load(std::memory_order_relaxed); }

  // Appends `chunks` even if the queue is full. If it returns true, the caller must call Wake()
  // after it has released its locks.
  bool Append(std::span<const Chunk> chunks);
  // Queues a kGap notice behind the current messages. Returns the same as Append().
  bool AppendGap();
  void Wake() const { waker_(); }
  // If the queue is full, keeps a share of `token` until it no longer is.
  void PauseWhileFull(const BackpressureToken& token, DelayedReceivers delayed_receivers);

  // See Subscription.
  Delivery Dequeue(size_t max_bytes);
  absl::Status ended() const;

  Snapshot GetSnapshot() const;
  // Returns nullopt if the subscription had already ended.
  std::optional<Backlog> End(const absl::Status& reason);

 private:
  void DropOverflow() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  bool IsGapNext() const ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void DequeueRecords(size_t max_bytes, Delivery& delivery) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void UpdateFillState() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  const uint64_t id_;
  const SubscribeOptions options_;
  const PatternSet excluded_;
  const size_t capacity_;
  const Waker waker_;
  Clock& clock_;
  const std::shared_ptr<LiveMetrics> metrics_;
  RequestLoad request_load_;
  std::atomic<size_t> unwritten_bytes_ = 0;
  std::atomic<bool> full_ = false;
  std::atomic<bool> overloaded_ = false;

  mutable Mutex mutex_;
  RecordQueue queue_ ABSL_GUARDED_BY(mutex_);
  std::vector<PausedPublisher> paused_publishers_ ABSL_GUARDED_BY(mutex_);
  // The size of the last delivery, which counts as unwritten until the next Dequeue() call.
  size_t writing_bytes_ ABSL_GUARDED_BY(mutex_) = 0;
  absl::Time writing_queued_at_ ABSL_GUARDED_BY(mutex_);
  absl::Time stalled_since_ ABSL_GUARDED_BY(mutex_) = absl::InfiniteFuture();
  int64_t unreported_drops_ ABSL_GUARDED_BY(mutex_) = 0;
  std::optional<absl::Time> gap_time_ ABSL_GUARDED_BY(mutex_);  // Of the latest unreported gap.
  bool last_was_drop_notice_ ABSL_GUARDED_BY(mutex_) = false;
  bool confirmed_ ABSL_GUARDED_BY(mutex_) = false;     // The kSubscribed notice was delivered.
  bool needs_wakeup_ ABSL_GUARDED_BY(mutex_) = false;  // The last delivery was empty.
  absl::Status end_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace subgate::router
