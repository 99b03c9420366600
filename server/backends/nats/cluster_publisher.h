// The publish path of the NATS backend. A batch passes through up to three steps:
//
//   1. If it requires a receiver and this gateway has none, the peers are queried for one.
//   2. If it has an id or a durable may match it, the store deduplicates and stores it.
//   3. It is written to NATS, for the live subscribers of all gateways.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <vector>

#include "server/backends/nats/outbound_queue.h"
#include "server/backends/nats/store/store.h"

namespace subgate::nats {

// Thread-safe. It must outlive the callbacks of `peers`, `store` and the connection.
class ClusterPublisher {
 public:
  ClusterPublisher(router::LiveRouter& router, PeerRegistry& peers, OutboundQueue& queue,
                   Store& store, MemoryBudget& memory)
      : router_(router), peers_(peers), queue_(queue), store_(store), memory_(memory) {}

  // Implements Broker::Publish().
  Flow Publish(Batch batch, const PublishOptions& options, PublishDone done);
  // Implements router::ClusterRelay::send_requests.
  Flow SendRequests(Batch requests, PublisherState* publisher, std::function<void()> resume);

 private:
  using PendingBatch = OutboundQueue::PendingBatch;
  struct Completion;

  absl::StatusOr<bool> NeedsStore(const Batch& batch, const PublishOptions& options);
  absl::Status CheckMessageSizes(const Batch& batch, bool stored) const;
  Flow StoreAndRelease(const std::shared_ptr<PendingBatch>& pending, const PublishOptions& options,
                       std::vector<uint32_t> indexes_without_receiver,
                       std::shared_ptr<Completion> completion);

  router::LiveRouter& router_;
  PeerRegistry& peers_;
  OutboundQueue& queue_;
  Store& store_;
  MemoryBudget& memory_;
};

}  // namespace subgate::nats
