// Tracks the publishes whose `wait_for` has not completed.
#pragma once

#include <cstdint>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "server/broker/message_store.h"
#include "server/durable/engine_state.h"
#include "server/durable/storage.h"

namespace subgate::durable {

// A durable's id and a sequence. No message has the default value.
using AwaitedMessage = std::pair<uint32_t, uint64_t>;

struct ConfirmationRequest {
  std::vector<Confirmation> confirmations = {};
  // The message whose outcome goes into the confirmation at the same index. The default value
  // marks a confirmation that is already complete.
  std::vector<AwaitedMessage> messages = {};
  absl::Time start_time = {};
  absl::Duration timeout = {};
  const PublisherState* publisher = nullptr;
  // Runs once the outcomes are persisted.
  MessageStore::OnConfirmed on_confirmed = {};
};

class ConfirmationTracker {
 public:
  ConfirmationTracker(EngineState& state, DurableStorage& storage)
      : state_(state), storage_(storage) {}

  // The number of confirmations in all pending requests.
  size_t confirmation_count() const SUBGATE_ENGINE_LOCKED { return confirmation_count_; }

  void AddRequest(ConfirmationRequest request) SUBGATE_ENGINE_LOCKED;
  // Called for each message that leaves a backlog.
  void RecordOutcome(AwaitedMessage message, Confirmation::Outcome outcome,
                     std::string_view reason) SUBGATE_ENGINE_LOCKED {
    if (!awaited_messages_.empty()) CompleteConfirmation(message, outcome, reason);
  }
  void TimeOutPublisher(const PublisherState& publisher) SUBGATE_ENGINE_LOCKED;
  // Times out all pending requests, and all later ones as soon as they are added.
  void TimeOutAll() SUBGATE_ENGINE_LOCKED;

 private:
  struct PendingRequest {
    ConfirmationRequest request;
    size_t incomplete_count = 0;
    Clock::Timer timer = {};
  };
  struct ConfirmationRef {
    uint64_t request_id;
    size_t index;
  };

  void CompleteConfirmation(AwaitedMessage message, Confirmation::Outcome outcome,
                            std::string_view reason) SUBGATE_ENGINE_LOCKED;
  void FinishRequest(uint64_t request_id) SUBGATE_ENGINE_LOCKED;

  EngineState& state_;
  DurableStorage& storage_;
  uint64_t last_request_id_ SUBGATE_ENGINE_GUARDED = 0;
  bool closed_ SUBGATE_ENGINE_GUARDED = false;
  size_t confirmation_count_ SUBGATE_ENGINE_GUARDED = 0;
  absl::flat_hash_map<uint64_t, PendingRequest> requests_ SUBGATE_ENGINE_GUARDED;
  absl::flat_hash_map<AwaitedMessage, ConfirmationRef> awaited_messages_ SUBGATE_ENGINE_GUARDED;
};

}  // namespace subgate::durable
