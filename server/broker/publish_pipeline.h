// The steps of a publish that all backends share: remove duplicates, admit the batch to the
// durables, find the live receivers, check `require`, and then store and deliver the batch.
#pragma once

#include <cstdint>
#include <functional>
#include <span>
#include <vector>

#include "absl/functional/function_ref.h"
#include "server/broker/backpressure_token.h"
#include "server/broker/deduplicator.h"
#include "server/broker/message_store.h"

namespace subgate {

// The live receivers of one batch.
class LiveStage {
 public:
  // Adds the live receivers to `outcomes`, and then calls `accept`. Delivers all of `batch` if that
  // returns OK, and otherwise none of it. Returns true if a full subscriber pauses the publisher.
  // If duplicates were removed, `original_indexes` has each message's index in the published batch.
  virtual absl::StatusOr<bool> Deliver(const Batch& batch,
                                       std::span<const uint32_t> original_indexes,
                                       std::span<MessageOutcome> outcomes,
                                       absl::FunctionRef<absl::Status()> accept) = 0;
  // Keeps `token` until those subscribers have capacity again.
  virtual void PausePublisher(BackpressureToken token) = 0;

 protected:
  ~LiveStage() = default;
};

struct PublishStages {
  LiveStage& live;
  MessageStore& store;
  Deduplicator& deduplicator;
  MemoryBudget& memory;
  // If set, it receives the outcomes of a publish with a `wait_for` once the batch is persisted.
  std::function<void(std::vector<MessageOutcome>)> on_persisted = {};
};

// Implements Broker::Publish().
Flow RunPublish(const PublishStages& stages, Batch batch, const PublishOptions& options,
                PublishDone done);

}  // namespace subgate
