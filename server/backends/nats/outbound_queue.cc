#include "server/backends/nats/outbound_queue.h"

#include <algorithm>
#include <utility>

#include "server/backends/nats/encoding.h"
#include "server/util/check.h"
#include "server/util/status_macros.h"
#include "wire/error.h"

namespace subgate::nats {
namespace {

// This much queued data saturates the connection. Above it, publishers are paused.
constexpr size_t kPauseThresholdBytes = size_t{8} << 20;
// A paused batch of up to this size takes less memory than its publisher's stream does.
constexpr size_t kMaxPausableBatchBytes = size_t{16} << 10;

size_t EstimateMemoryBytes(const Batch& batch) {
  constexpr size_t kCallOverheadBytes = 1024;
  return batch.bytes().size() + kCallOverheadBytes;
}

}  // namespace

OutboundQueue::OutboundQueue(Connection& connection, PeerRegistry& peers,
                             const Environment& environment)
    : connection_(connection),
      peers_(peers),
      environment_(environment),
      metrics_(environment.metrics),
      live_metrics_(environment.metrics) {}

absl::Status OutboundQueue::CheckMessageSize(const Batch& batch, size_t index, bool stored) const {
  const size_t max_payload = connection_.max_payload();
  const size_t size_upper_bound = 2 * size_t{batch.entry(index).size} + 512;
  if (size_upper_bound <= max_payload) return absl::OkStatus();
  MessageEncoder encoder;
  const OutboundMessage message =
      encoder.Encode(batch.GetView(index), stored, environment_.clock.WallTime());
  return CheckPayloadSize(message.payload_size(), max_payload);
}

absl::StatusOr<Flow> OutboundQueue::CheckAdmission(const Batch& batch,
                                                   const PublisherState* publisher) const {
  SUBGATE_RETURN_IF_ERROR(connection_.CheckReady());
  const size_t queued_bytes = queued_bytes_.load(std::memory_order_relaxed);
  const size_t limit_bytes = std::max(environment_.memory.limit() / 2, 2 * kPauseThresholdBytes);
  const bool can_pause = publisher != nullptr && batch.bytes().size() <= kMaxPausableBatchBytes;
  if (!can_pause && queued_bytes > limit_bytes) {
    return wire::Error(wire::Reason::kMemoryBudget,
                       "too many publishes are queued for NATS; retry later, or publish smaller "
                       "batches on a stream, which has flow control");
  }
  return queued_bytes + EstimateMemoryBytes(batch) > kPauseThresholdBytes ? Flow::kPause
                                                                          : Flow::kContinue;
}

void OutboundQueue::Enqueue(const std::shared_ptr<PendingBatch>& pending) {
  queued_bytes_ += EstimateMemoryBytes(pending->batch);
  if (pending->publisher == nullptr) return;
  const Lock lock(mutex_);
  queues_[pending->publisher].batches.push_back(pending);
}

void OutboundQueue::Release(const std::shared_ptr<PendingBatch>& pending, absl::Status rejection) {
  const PublisherState* const publisher = pending->publisher;
  pending->rejection = std::move(rejection);
  if (publisher == nullptr) {
    SendBatch(pending);
    return;
  }
  {
    const Lock lock(mutex_);
    SUBGATE_CHECK(!pending->is_released);
    pending->is_released = true;
    PublisherQueue& queue = queues_.at(publisher);
    if (queue.is_sending) return;
    queue.is_sending = true;
  }
  while (const std::shared_ptr<PendingBatch> next = DequeueReleased(publisher)) SendBatch(next);
}

std::shared_ptr<OutboundQueue::PendingBatch> OutboundQueue::DequeueReleased(
    const PublisherState* publisher) {
  const Lock lock(mutex_);
  const auto found = queues_.find(publisher);
  PublisherQueue& queue = found->second;
  if (!queue.batches.empty() && queue.batches.front()->is_released) {
    std::shared_ptr<PendingBatch> next = std::move(queue.batches.front());
    queue.batches.pop_front();
    return next;
  }
  queue.is_sending = false;
  if (queue.batches.empty()) queues_.erase(found);
  return nullptr;
}

void OutboundQueue::SendBatch(const std::shared_ptr<PendingBatch>& pending) {
  if (!pending->rejection.ok()) {
    CompleteBatch(*pending, pending->rejection);
    return;
  }
  connection_.Post(
      [this, pending](MessageWriter& writer) { return WriteMessages(*pending, writer); },
      [this, pending](absl::Status status) { CompleteBatch(*pending, std::move(status)); });
}

absl::Status OutboundQueue::WriteMessages(const PendingBatch& pending, MessageWriter& writer) {
  peers_.CountSentBatch();
  const absl::Time now = environment_.clock.WallTime();
  MessageEncoder encoder;
  for (size_t i = 0; i < pending.batch.size(); ++i) {
    const MessageOutcome outcome =
        pending.outcomes.empty() ? MessageOutcome() : pending.outcomes[i];
    if (outcome.duplicate) continue;
    SUBGATE_RETURN_IF_ERROR(
        writer.Write(encoder.Encode(pending.batch.GetView(i), outcome.stored, now)));
  }
  return absl::OkStatus();
}

void OutboundQueue::CompleteBatch(PendingBatch& pending, absl::Status status) {
  queued_bytes_ -= EstimateMemoryBytes(pending.batch);
  if (status.ok()) {
    const int64_t duplicate_count =
        std::ranges::count(pending.outcomes, true, &MessageOutcome::duplicate);
    const int64_t sent_count = std::ssize(pending.batch) - duplicate_count;
    metrics_.sent.Add(sent_count);
    live_metrics_.received_messages.Add(sent_count);
    live_metrics_.received_bytes.Add(static_cast<int64_t>(pending.batch.bytes().size()));
  }
  // The callback's captures are released here, even if `pending` lives longer.
  const auto on_done = std::exchange(pending.on_done, nullptr);
  on_done(pending, std::move(status));
}

}  // namespace subgate::nats
