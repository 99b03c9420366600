#include "server/backends/nats/live_subscriptions.h"

#include <atomic>
#include <set>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "server/backends/nats/encoding.h"
#include "wire/subject.h"

namespace subgate::nats {
namespace {

// NATS reserves the queue group "_sys_". In one of the gateways' internal groups, a client would
// receive their messages. Both kinds of name get a prefix.
std::string EscapeQueueGroup(const std::string& group) {
  const bool is_reserved = group == "_sys_" || group.starts_with(kPrivatePrefix);
  return is_reserved ? absl::StrCat(kPrivatePrefix, "live.", group) : group;
}

// The result of subscribing on NATS. It is set once, and read from any thread.
class SubscribeResult {
 public:
  void Set(absl::Status status) {
    status_ = std::move(status);
    is_set_ = true;
  }
  // Returns null until Set() has been called.
  const absl::Status* Get() const { return is_set_ ? &status_ : nullptr; }

 private:
  absl::Status status_;
  std::atomic<bool> is_set_ = false;
};

class NatsBackedSubscription final : public Subscription {
 public:
  NatsBackedSubscription(std::unique_ptr<Subscription> local, std::vector<ScopedHandle> handles,
                         std::shared_ptr<const SubscribeResult> result)
      : local_(std::move(local)), nats_handles_(std::move(handles)), result_(std::move(result)) {}

  Delivery Dequeue(size_t max_bytes) override {
    const absl::Status* const status = result_->Get();
    if (status == nullptr) return {};
    return status->ok() ? local_->Dequeue(max_bytes) : Delivery{.end = *status};
  }

  absl::Status ended() const override {
    const absl::Status* const status = result_->Get();
    return status == nullptr || status->ok() ? local_->ended() : *status;
  }

 private:
  const std::unique_ptr<Subscription> local_;
  const std::vector<ScopedHandle> nats_handles_;
  const std::shared_ptr<const SubscribeResult> result_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<Subscription>> LiveSubscriptions::Subscribe(SubscribeOptions options,
                                                                           Waker waker) {
  const std::set<std::string> patterns(options.patterns.begin(), options.patterns.end());
  const std::string group = options.queue_group;
  absl::StatusOr<std::unique_ptr<Subscription>> local =
      router_.Subscribe(std::move(options), waker);
  if (!local.ok()) return local.status();
  std::vector<ScopedHandle> handles;
  handles.reserve(patterns.size());
  for (const std::string& pattern : patterns) {
    handles.push_back(group.empty() ? AcquireSharedSubscription(pattern)
                                    : SubscribeOnNats(pattern, group));
  }
  const auto result = std::make_shared<SubscribeResult>();
  connection_.Flush(
      [weak_result = std::weak_ptr(result), waker = std::move(waker)](absl::Status status) {
        const std::shared_ptr<SubscribeResult> pending_result = weak_result.lock();
        if (pending_result == nullptr) return;
        pending_result->Set(std::move(status));
        waker();
      });
  return std::make_unique<NatsBackedSubscription>(*std::move(local), std::move(handles), result);
}

ScopedHandle LiveSubscriptions::SubscribeOnNats(const std::string& pattern,
                                                const std::string& group) {
  const InboundBatcher::SharedOrigin origin =
      std::make_shared<router::Origin>(group.empty() ? pattern : "", group);
  // On NATS, a leading wildcard also matches reply subjects and system subjects.
  const bool accepts_hidden = wire::IsHiddenFromWildcards(pattern);
  const auto handler = [&batcher = batcher_, origin,
                        accepts_hidden](const InboundMessage& message) {
    const std::string_view subject = message.subject();
    if (accepts_hidden || !wire::IsHiddenFromWildcards(subject)) {
      batcher.AddMessage(message, subject, origin);
    }
  };
  metrics_.subscriptions.Add();
  ScopedHandle handle = connection_.Subscribe(pattern, EscapeQueueGroup(group), handler);
  return ScopedHandle([this, handle = std::move(handle)]() mutable {
    handle.Reset();
    metrics_.subscriptions.Add(-1);
  });
}

ScopedHandle LiveSubscriptions::AcquireSharedSubscription(const std::string& pattern) {
  {
    const Lock lock(mutex_);
    SharedSubscription& shared = shared_by_pattern_[pattern];
    if (shared.reference_count == 0) shared.handle = SubscribeOnNats(pattern, "");
    ++shared.reference_count;
  }
  return ScopedHandle([this, pattern] {
    const Lock lock(mutex_);
    SharedSubscription& shared = shared_by_pattern_.at(pattern);
    --shared.reference_count;
    if (shared.reference_count == 0) shared_by_pattern_.erase(pattern);
  });
}

}  // namespace subgate::nats
