#include "server/durable/confirmation_tracker.h"

#include "server/util/check.h"

namespace subgate::durable {

void ConfirmationTracker::AddRequest(ConfirmationRequest request) {
  SUBGATE_CHECK(request.confirmations.size() == request.messages.size());
  const uint64_t request_id = ++last_request_id_;
  const absl::Time deadline = request.start_time + request.timeout;
  PendingRequest& pending = requests_[request_id];
  pending.request = std::move(request);
  const std::vector<AwaitedMessage>& messages = pending.request.messages;
  confirmation_count_ += messages.size();
  for (size_t i = 0; i < messages.size(); ++i) {
    if (messages[i] == AwaitedMessage()) continue;
    awaited_messages_[messages[i]] = {request_id, i};
    ++pending.incomplete_count;
  }
  if (pending.incomplete_count == 0 || closed_) return FinishRequest(request_id);
  pending.timer = state_.RunAt(
      deadline, [this, request_id]() SUBGATE_ENGINE_LOCKED { FinishRequest(request_id); });
}

void ConfirmationTracker::CompleteConfirmation(AwaitedMessage message,
                                               Confirmation::Outcome outcome,
                                               std::string_view reason) {
  const auto node = awaited_messages_.extract(message);
  if (!node) return;
  const auto [request_id, index] = node.mapped();
  PendingRequest& pending = requests_.at(request_id);
  Confirmation& confirmation = pending.request.confirmations[index];
  confirmation.outcome = outcome;
  confirmation.elapsed = state_.clock().Now() - pending.request.start_time;
  confirmation.reason = reason;
  --pending.incomplete_count;
  if (pending.incomplete_count == 0) FinishRequest(request_id);
}

// Reports the request, with kTimedOut for its incomplete confirmations.
void ConfirmationTracker::FinishRequest(uint64_t request_id) {
  auto node = requests_.extract(request_id);
  if (!node) return;
  PendingRequest& pending = node.mapped();
  ConfirmationRequest& request = pending.request;
  confirmation_count_ -= request.messages.size();
  state_.clock().Cancel(pending.timer);
  const absl::Duration elapsed = state_.clock().Now() - request.start_time;
  for (size_t i = 0; pending.incomplete_count > 0 && i < request.messages.size(); ++i) {
    if (awaited_messages_.erase(request.messages[i]) == 0) continue;
    request.confirmations[i].outcome = Confirmation::Outcome::kTimedOut;
    request.confirmations[i].elapsed = elapsed;
  }
  storage_.RunAfterSave([request = std::move(request)](const absl::Status&) mutable {
    request.on_confirmed(std::move(request.confirmations));
  });
}

void ConfirmationTracker::TimeOutPublisher(const PublisherState& publisher) {
  std::vector<uint64_t> request_ids;
  for (const auto& [request_id, pending] : requests_) {
    if (pending.request.publisher == &publisher) request_ids.push_back(request_id);
  }
  for (const uint64_t request_id : request_ids) FinishRequest(request_id);
}

void ConfirmationTracker::TimeOutAll() {
  closed_ = true;
  std::vector<uint64_t> request_ids;
  request_ids.reserve(requests_.size());
  for (const auto& [request_id, pending] : requests_) request_ids.push_back(request_id);
  for (const uint64_t request_id : request_ids) FinishRequest(request_id);
}

}  // namespace subgate::durable
