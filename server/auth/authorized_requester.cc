#include <algorithm>
#include <atomic>
#include <utility>
#include <vector>

#include "server/auth/authorized_broker.h"
#include "server/util/status_macros.h"

namespace subgate {
namespace {

// Serializes the calls of a ReplyHandler and maintains the account's count of pending requests. It
// is shared with the backend, which may call it shortly after the requester is destroyed.
class ReplyForwarder {
 public:
  ReplyForwarder(std::shared_ptr<Principal> principal, ReplyHandler handler)
      : principal_(std::move(principal)), handler_(std::move(handler)) {}
  ~ReplyForwarder() { ReleaseRequests(pending_count_); }
  ReplyForwarder(const ReplyForwarder&) = delete;
  ReplyForwarder& operator=(const ReplyForwarder&) = delete;

  // Counts `count` requests against `max_pending_requests`.
  absl::Status ReserveRequests(const Permissions& permissions, int64_t count) {
    const int64_t limit = permissions.identity().max_pending_requests;
    if (!principal_->account()->pending_requests().TryAcquire(count, limit)) {
      return permissions.MakeLimitError("max_pending_requests", limit);
    }
    pending_count_ += count;
    return absl::OkStatus();
  }

  // Forwards replies to reserved requests, and releases the requests that they complete.
  void ForwardReplies(std::span<const Reply> replies) {
    ReleaseRequests(std::ranges::count(replies, false, &Reply::more));
    CallHandler(replies);
  }

  void CallHandler(std::span<const Reply> replies) {
    const Lock lock(handler_mutex_);
    handler_(replies);
  }

 private:
  void ReleaseRequests(int64_t count) {
    if (principal_->account() == nullptr) return;
    pending_count_ -= count;
    principal_->account()->pending_requests().Release(count);
  }

  const std::shared_ptr<Principal> principal_;
  std::atomic<int64_t> pending_count_ = 0;
  Mutex handler_mutex_;
  const ReplyHandler handler_ ABSL_GUARDED_BY(handler_mutex_);
};

// Appends an error to `rejections` for each request whose subject is denied. Returns a flag for
// each request that is true if it is denied, or an empty vector if none is.
std::vector<bool> FindDeniedRequests(const Permissions& permissions, const Batch& requests,
                                     std::span<const RequestOptions> options,
                                     std::vector<Reply>& rejections) {
  std::vector<bool> is_denied;
  absl::Status status;
  for (size_t i = 0; i < requests.size(); ++i) {
    if (!requests.entry(i).same_subject) status = permissions.CheckPublish(requests.subject(i));
    if (status.ok()) continue;
    is_denied.resize(requests.size());
    is_denied[i] = true;
    rejections.push_back({.tag = options[i].tag, .error = status});
  }
  return is_denied;
}

class AuthorizedRequester final : public Requester {
 public:
  AuthorizedRequester(std::shared_ptr<Principal> principal, Broker& broker,
                      const Environment& environment, ReplyHandler handler)
      : principal_(std::move(principal)),
        environment_(environment),
        forwarder_(std::make_shared<ReplyForwarder>(principal_, std::move(handler))),
        delegate_(broker.NewRequester([forwarder = forwarder_](std::span<const Reply> replies) {
          forwarder->ForwardReplies(replies);
        })) {}

  // A denied request fails alone. An exceeded limit fails all requests of the batch.
  Flow Send(Batch requests, std::span<const RequestOptions> options, PublisherState* publisher,
            std::function<void()> resume) override {
    std::vector<Reply> rejections;
    std::vector<RequestOptions> permitted_options;
    const absl::Status status = principal_->Authorize([&](const Permissions& permissions) {
      const std::vector<bool> is_denied =
          FindDeniedRequests(permissions, requests, options, rejections);
      if (!is_denied.empty()) {
        for (size_t i = 0; i < requests.size(); ++i) {
          if (!is_denied[i]) permitted_options.push_back(options[i]);
        }
        options = permitted_options;
        requests = requests.Filter([&](size_t i) { return !is_denied[i]; }, environment_.memory);
      }
      SUBGATE_RETURN_IF_ERROR(
          principal_->account()->ConsumePublishQuota(requests.size(), environment_.clock.Now()));
      return forwarder_->ReserveRequests(permissions, std::ssize(requests));
    });
    if (!status.ok()) {
      for (const RequestOptions& request : options) {
        rejections.push_back({.tag = request.tag, .error = status});
      }
    }
    if (!rejections.empty()) forwarder_->CallHandler(rejections);
    if (status.ok() && !requests.empty()) {
      return delegate_->Send(std::move(requests), options, publisher, std::move(resume));
    }
    resume();
    return Flow::kContinue;
  }

 private:
  const std::shared_ptr<Principal> principal_;
  const Environment& environment_;
  const std::shared_ptr<ReplyForwarder> forwarder_;
  const std::unique_ptr<Requester> delegate_;
};

}  // namespace

std::unique_ptr<Requester> NewAuthorizedRequester(std::shared_ptr<Principal> principal,
                                                  Broker& broker, const Environment& environment,
                                                  ReplyHandler handler) {
  return std::make_unique<AuthorizedRequester>(std::move(principal), broker, environment,
                                               std::move(handler));
}

}  // namespace subgate
