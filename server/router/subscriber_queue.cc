#include "server/router/subscriber_queue.h"

#include <utility>

#include "server/util/check.h"
#include "wire/message.h"

namespace subgate::router {
namespace {

// Each paused call uses memory that the budget does not count.
constexpr size_t kMaxPausedPublishers = 4096;

}  // namespace

SubscriberQueue::SubscriberQueue(uint64_t id, SubscribeOptions options, size_t capacity,
                                 Waker waker, const Environment& environment,
                                 std::shared_ptr<LiveMetrics> metrics)
    : id_(id),
      options_(std::move(options)),
      excluded_(options_.excluded),
      capacity_(capacity),
      waker_(std::move(waker)),
      clock_(environment.clock),
      metrics_(std::move(metrics)),
      queue_(environment.memory) {}

bool SubscriberQueue::Append(std::span<const Chunk> chunks) {
  const Lock lock(mutex_);
  SUBGATE_DCHECK(end_.ok());
  for (const Chunk& chunk : chunks) queue_.Push(chunk);
  if (options_.drop_oldest) DropOverflow();
  UpdateFillState();
  return std::exchange(needs_wakeup_, false);
}

bool SubscriberQueue::AppendGap() {
  const Lock lock(mutex_);
  gap_time_ = clock_.Now();
  return std::exchange(needs_wakeup_, false);
}

bool SubscriberQueue::IsGapNext() const {
  return gap_time_ && (queue_.empty() || queue_.front().queued_at >= *gap_time_);
}

void SubscriberQueue::DropOverflow() {
  int64_t dropped = 0;
  // The newest chunk is kept, however small the capacity is.
  while (queue_.bytes() > capacity_ + sizeof(Chunk) &&
         queue_.bytes() > queue_.front().records.size() + sizeof(Chunk)) {
    dropped += queue_.Pop(queue_.bytes() - capacity_).count;
  }
  if (dropped == 0) return;
  unreported_drops_ += dropped;
  metrics_->drops.at(wire::Reason::kSubscriberFull)->Add(dropped);
}

void SubscriberQueue::PauseWhileFull(const BackpressureToken& token,
                                     DelayedReceivers delayed_receivers) {
  const Lock lock(mutex_);
  if (!full()) return;
  paused_publishers_.push_back({.token = token.Share(), .delayed_receivers = delayed_receivers});
  UpdateFillState();
}

Delivery SubscriberQueue::Dequeue(size_t max_bytes) {
  Delivery delivery;
  std::vector<PausedPublisher> released;  // Destroyed after the lock is released.
  {
    const Lock lock(mutex_);
    writing_bytes_ = 0;
    stalled_since_ = absl::InfiniteFuture();
    if (!end_.ok()) {
      delivery.end = end_;
    } else if (!std::exchange(confirmed_, true)) {
      delivery.notice = {.kind = Notice::Kind::kSubscribed};
    } else if (unreported_drops_ > 0 && !last_was_drop_notice_) {
      // Drop notices alternate with messages. Otherwise a flood would leave a slow reader only
      // notices.
      delivery.notice = {.kind = Notice::Kind::kDropped,
                         .dropped_count = std::exchange(unreported_drops_, 0)};
    } else if (IsGapNext()) {
      gap_time_.reset();
      delivery.notice = {.kind = Notice::Kind::kGap};
    } else {
      DequeueRecords(max_bytes, delivery);
    }
    last_was_drop_notice_ = delivery.notice && delivery.notice->kind == Notice::Kind::kDropped;
    needs_wakeup_ = delivery.empty();
    if (queue_.bytes() < capacity_) released.swap(paused_publishers_);
    UpdateFillState();
  }
  return delivery;
}

void SubscriberQueue::DequeueRecords(size_t max_bytes, Delivery& delivery) {
  absl::Time now = absl::InfinitePast();
  while (!queue_.empty() && !(writing_bytes_ > 0 && IsGapNext())) {
    const Chunk& front = queue_.front();
    if (front.expires != absl::InfiniteFuture() && now == absl::InfinitePast()) {
      now = clock_.WallTime();
    }
    if (writing_bytes_ > 0 && writing_bytes_ + front.records.size() > max_bytes) return;
    // If the chunk can contain expired requests, they are checked one at a time.
    const bool may_be_expired = front.expires <= now;
    Chunk chunk = queue_.Pop(may_be_expired ? 0 : max_bytes);
    bool expired = false;
    if (may_be_expired) {
      wire::ForEachRecord(chunk.records.view(), [&](const wire::MessageView& request) {
        expired = request.expire_time() <= now;
      });
    }
    if (expired) {
      metrics_->drops.at(wire::Reason::kRequestTimeout)->Add();
      continue;
    }
    if (writing_bytes_ == 0) writing_queued_at_ = chunk.queued_at;
    writing_bytes_ += chunk.records.size();
    delivery.message_count += chunk.count;
    delivery.records.push_back(std::move(chunk.records));
  }
}

void SubscriberQueue::UpdateFillState() {
  const bool full = !options_.drop_oldest && queue_.bytes() >= capacity_;
  if (full && stalled_since_ == absl::InfiniteFuture()) stalled_since_ = clock_.Now();
  unwritten_bytes_.store(queue_.bytes() + writing_bytes_, std::memory_order_relaxed);
  full_.store(full, std::memory_order_relaxed);
  const size_t max_excess_bytes = std::max(capacity_, size_t{32} << 20);
  overloaded_.store(full && (queue_.bytes() >= capacity_ + max_excess_bytes ||
                             paused_publishers_.size() >= kMaxPausedPublishers),
                    std::memory_order_relaxed);
}

absl::Status SubscriberQueue::ended() const {
  const Lock lock(mutex_);
  return end_;
}

SubscriberQueue::Snapshot SubscriberQueue::GetSnapshot() const {
  const Lock lock(mutex_);
  Snapshot snapshot{.backlog_since = absl::InfiniteFuture(),
                    .stalled_since = stalled_since_,
                    .writing_bytes = writing_bytes_};
  if (!queue_.empty()) snapshot.backlog_since = queue_.front().queued_at;
  if (writing_bytes_ > 0) snapshot.backlog_since = writing_queued_at_;
  for (const PausedPublisher& paused : paused_publishers_) {
    snapshot.delayed_receivers.push_back(paused.delayed_receivers);
  }
  return snapshot;
}

std::optional<SubscriberQueue::Backlog> SubscriberQueue::End(const absl::Status& reason) {
  const Lock lock(mutex_);
  if (!end_.ok()) return std::nullopt;
  end_ = reason;
  Backlog backlog;
  while (!queue_.empty()) backlog.chunks.push_back(queue_.Pop());
  backlog.paused_publishers.swap(paused_publishers_);
  UpdateFillState();
  return backlog;
}

}  // namespace subgate::router
