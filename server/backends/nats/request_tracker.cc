#include "server/backends/nats/request_tracker.h"

#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "server/backends/nats/encoding.h"
#include "wire/error.h"
#include "wire/text.h"

namespace subgate::nats {

// The reply subjects are not under _INBOX, because any client may publish there.
RequestTracker::RequestTracker(Clock& clock)
    : clock_(clock),
      reply_prefix_(absl::StrCat(kPrivatePrefix, "live.answer.", GenerateUniqueToken(), ".")) {}

std::string RequestTracker::AddRequest(absl::Duration timeout,
                                       Connection::ResponseCallback on_response) {
  const Lock lock(mutex_);
  ++last_request_id_;
  std::string reply_subject = absl::StrCat(reply_prefix_, last_request_id_);
  const auto on_timeout = [weak_self = weak_from_this(), reply_subject, timeout] {
    const std::shared_ptr<RequestTracker> self = weak_self.lock();
    if (self == nullptr) return;
    self->CompleteRequest(
        reply_subject, wire::Error(wire::Reason::kRequestTimeout,
                                   "NATS did not respond within " + absl::FormatDuration(timeout)));
  };
  requests_[reply_subject] = {.on_response = std::move(on_response),
                              .timer = clock_.After(timeout, on_timeout)};
  return reply_subject;
}

void RequestTracker::HandleResponse(InboundMessage response) {
  const std::string reply_subject(response.subject());
  if (response.status_code() == kNoRespondersStatus) {
    CompleteRequest(reply_subject, wire::Error(wire::Reason::kNoResponders,
                                               "the request has no responder on NATS"));
  } else {
    CompleteRequest(reply_subject, std::move(response));
  }
}

void RequestTracker::CompleteRequest(std::string_view reply_subject,
                                     absl::StatusOr<InboundMessage> result) {
  PendingRequest request;
  {
    const Lock lock(mutex_);
    auto node = requests_.extract(wire::ToAbsl(reply_subject));
    if (node.empty()) return;
    request = std::move(node.mapped());
    running_callbacks_.Increment();
  }
  clock_.Cancel(request.timer);
  request.on_response(std::move(result));
  request.on_response = nullptr;  // WaitForCallbacks() also covers the captures' destructors.
  running_callbacks_.Decrement();
}

void RequestTracker::FailAllRequests(const absl::Status& error) {
  std::vector<std::string> reply_subjects;
  {
    const Lock lock(mutex_);
    reply_subjects.reserve(requests_.size());
    for (const auto& [reply_subject, request] : requests_) reply_subjects.push_back(reply_subject);
  }
  for (const std::string& reply_subject : reply_subjects) CompleteRequest(reply_subject, error);
}

}  // namespace subgate::nats
