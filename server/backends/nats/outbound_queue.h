// Writes batches to NATS in each publisher's order, even though some must first wait for the store
// or for a peer query.
#pragma once

#include <atomic>
#include <cstddef>
#include <deque>
#include <functional>
#include <memory>
#include <vector>

#include "absl/container/node_hash_map.h"
#include "server/backends/nats/peer_registry.h"
#include "server/router/live_metrics.h"
#include "server/util/mutex.h"

namespace subgate::nats {

// Thread-safe. Close `connection` before destroying it.
class OutboundQueue {
 public:
  // A batch from Enqueue() until NATS has confirmed it or it has failed.
  struct PendingBatch {
    Batch batch;
    const PublisherState* publisher = nullptr;  // If null, the batch is not ordered.
    // Empty, or one per message. Duplicates are not sent, and stored messages get the gateway
    // header.
    std::vector<MessageOutcome> outcomes = {};
    // Runs once, after Release(), with the rejection or with the result of the write.
    std::function<void(PendingBatch&, absl::Status)> on_done = {};
    // Only OutboundQueue uses these two.
    absl::Status rejection = {};
    bool is_released = false;
  };

  OutboundQueue(Connection& connection, PeerRegistry& peers, const Environment& environment);

  // Fails if message `index` would exceed NATS's max_payload.
  absl::Status CheckMessageSize(const Batch& batch, size_t index, bool stored) const;
  // Returns whether the publisher must pause. Fails while NATS is disconnected, or if the queue is
  // over its memory limit and pausing the publisher would not bound it.
  absl::StatusOr<Flow> CheckAdmission(const Batch& batch, const PublisherState* publisher) const;

  // Orders `pending` after its publisher's earlier batches. Release() must follow.
  void Enqueue(const std::shared_ptr<PendingBatch>& pending);
  // Once the earlier batches are released, sends `pending`, or fails it with a non-OK `rejection`.
  void Release(const std::shared_ptr<PendingBatch>& pending, absl::Status rejection = {});

 private:
  struct PublisherQueue {
    std::deque<std::shared_ptr<PendingBatch>> batches;
    bool is_sending = false;  // One thread at a time sends the released batches.
  };

  // Returns null, and clears `is_sending`, if the first batch is not released.
  std::shared_ptr<PendingBatch> DequeueReleased(const PublisherState* publisher);
  void SendBatch(const std::shared_ptr<PendingBatch>& pending);
  absl::Status WriteMessages(const PendingBatch& pending, MessageWriter& writer);
  void CompleteBatch(PendingBatch& pending, absl::Status status);

  Connection& connection_;
  PeerRegistry& peers_;
  const Environment& environment_;
  NatsMetrics metrics_;
  router::LiveMetrics live_metrics_;
  std::atomic<size_t> queued_bytes_ = 0;
  Mutex mutex_;
  absl::node_hash_map<const PublisherState*, PublisherQueue> queues_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace subgate::nats
