// Matches the responses that a Connection receives to its pending requests, and times those out.
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>

#include "absl/container/flat_hash_map.h"
#include "server/backends/nats/callback_counter.h"
#include "server/backends/nats/connection.h"
#include "server/util/mutex.h"

namespace subgate::nats {

// Thread-safe. It must be owned by a shared_ptr.
class RequestTracker : public std::enable_shared_from_this<RequestTracker> {
 public:
  explicit RequestTracker(Clock& clock);

  // The owner subscribes to this pattern, with HandleResponse() as the handler.
  std::string reply_pattern() const { return reply_prefix_ + "*"; }
  // Returns the new request's reply subject. `on_response` runs exactly once.
  std::string AddRequest(absl::Duration timeout, Connection::ResponseCallback on_response);
  void HandleResponse(InboundMessage response);
  // Does nothing if the request has already completed.
  void CompleteRequest(std::string_view reply_subject, absl::StatusOr<InboundMessage> result);
  void FailAllRequests(const absl::Status& error);
  void WaitForCallbacks() const { running_callbacks_.WaitForZero(); }

 private:
  struct PendingRequest {
    Connection::ResponseCallback on_response;
    Clock::Timer timer;
  };

  Clock& clock_;
  const std::string reply_prefix_;
  CallbackCounter running_callbacks_;
  Mutex mutex_;
  // By reply subject.
  absl::flat_hash_map<std::string, PendingRequest> requests_ ABSL_GUARDED_BY(mutex_);
  uint64_t last_request_id_ ABSL_GUARDED_BY(mutex_) = 0;
};

}  // namespace subgate::nats
