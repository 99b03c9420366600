#include <algorithm>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "server/auth/authorized_broker.h"
#include "server/util/status_macros.h"
#include "wire/error.h"

namespace subgate {
namespace {

absl::Status CheckDurableAccess(const Permissions& permissions, const DurableConfig& durable) {
  SUBGATE_RETURN_IF_ERROR(permissions.CheckOwner(durable));
  return permissions.CheckReadAll(durable.patterns);
}

// Records what a subscription was authorized for, so that it can be authorized again when the
// permissions change. Thread-safe: the backend may call AuthorizeDurable() on another thread.
class SubscriptionGrant {
 public:
  // Sets `options.excluded` to the denied patterns that overlap `options.patterns`.
  absl::Status AuthorizeLive(std::shared_ptr<const Permissions> permissions,
                             SubscribeOptions& options) {
    absl::StatusOr<std::vector<std::string>> excluded =
        permissions->CheckSubscribe(options.patterns);
    SUBGATE_RETURN_IF_ERROR(excluded.status());
    options.excluded = *std::move(excluded);
    const Lock lock(mutex_);
    patterns_ = options.patterns;
    excluded_patterns_ = options.excluded;
    checked_permissions_ = std::move(permissions);
    return absl::OkStatus();
  }

  // `owned_count` is the identity's number of durables, and is set only if `durable` is new.
  absl::Status AuthorizeDurable(const std::shared_ptr<const Permissions>& permissions,
                                const DurableConfig& durable, std::optional<size_t> owned_count) {
    const int64_t limit = permissions->identity().max_durables;
    if (owned_count && std::cmp_greater_equal(*owned_count, limit)) {
      return permissions->MakeLimitError("max_durables", limit);
    }
    const Lock lock(mutex_);
    durable_ = durable;
    checked_permissions_ = permissions;
    return CheckDurableAccess(*permissions, durable);
  }

  // Takes constant time unless `permissions` changed since the last successful check.
  absl::Status Reauthorize(std::shared_ptr<const Permissions> permissions) {
    const Lock lock(mutex_);
    if (permissions == checked_permissions_) return absl::OkStatus();
    SUBGATE_RETURN_IF_ERROR(durable_ ? CheckDurableAccess(*permissions, *durable_)
                                     : CheckLiveAccess(*permissions));
    checked_permissions_ = std::move(permissions);
    return absl::OkStatus();
  }

 private:
  absl::Status CheckLiveAccess(const Permissions& permissions) const
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    const absl::StatusOr<std::vector<std::string>> excluded = permissions.CheckSubscribe(patterns_);
    SUBGATE_RETURN_IF_ERROR(excluded.status());
    if (std::ranges::is_permutation(*excluded, excluded_patterns_)) return absl::OkStatus();
    return wire::Error(wire::Reason::kRightsChanged,
                       "the subjects that this subscription may receive have changed; subscribe "
                       "again");
  }

  Mutex mutex_;
  std::vector<std::string> patterns_ ABSL_GUARDED_BY(mutex_);
  std::vector<std::string> excluded_patterns_ ABSL_GUARDED_BY(mutex_);
  std::optional<DurableConfig> durable_ ABSL_GUARDED_BY(mutex_);
  std::shared_ptr<const Permissions> checked_permissions_ ABSL_GUARDED_BY(mutex_);
};

absl::Status CheckRecordsReadable(const Permissions& permissions, const Delivery& delivery) {
  absl::Status status;
  std::string_view last_subject;
  for (const Bytes& records : delivery.records) {
    wire::ForEachRecord(records.view(), [&](const wire::MessageView& message) {
      if (message.subject() == last_subject) return;
      last_subject = message.subject();
      status.Update(permissions.CheckRead(last_subject));
    });
  }
  return status;
}

class AuthorizedSubscription final : public Subscription {
 public:
  explicit AuthorizedSubscription(std::shared_ptr<Principal> principal)
      : principal_(std::move(principal)) {}
  ~AuthorizedSubscription() override {
    if (is_counted_) principal_->account()->subscriptions().Release(1);
  }

  absl::Status Open(Broker& broker, SubscribeOptions options, Waker waker) {
    SUBGATE_RETURN_IF_ERROR(principal_->CheckNotRevoked());
    if (principal_->account() != nullptr) SUBGATE_RETURN_IF_ERROR(AuthorizeOptions(options));
    absl::StatusOr<std::unique_ptr<Subscription>> subscription =
        broker.Subscribe(std::move(options), std::move(waker));
    SUBGATE_RETURN_IF_ERROR(subscription.status());
    delegate_ = *std::move(subscription);
    return absl::OkStatus();
  }

  Delivery Dequeue(size_t max_bytes) override {
    if (absl::Status status = Reauthorize(); !status.ok()) return {.end = std::move(status)};
    Delivery delivery = delegate_->Dequeue(max_bytes);
    if (!is_durable_ || delivery.records.empty()) return delivery;
    // An admin can change a durable's patterns at any time, and its backlog can have messages that
    // matched earlier patterns. Therefore each message is checked.
    absl::Status status = principal_->Authorize([&](const Permissions& permissions) {
      return CheckRecordsReadable(permissions, delivery);
    });
    if (status.ok()) return delivery;
    return {.end = std::move(status)};
  }

  absl::Status ended() const override {
    SUBGATE_RETURN_IF_ERROR(Reauthorize());
    return delegate_->ended();
  }

 private:
  // Checks `options` against the account, and adds the restrictions that the backend enforces.
  absl::Status AuthorizeOptions(SubscribeOptions& options) {
    const std::shared_ptr<const Permissions> permissions = principal_->account()->permissions();
    const Identity& identity = permissions->identity();
    is_counted_ = principal_->account()->subscriptions().TryAcquire(1, identity.max_subscriptions);
    if (!is_counted_) {
      return permissions->MakeLimitError("max_subscriptions", identity.max_subscriptions);
    }

    grant_ = std::make_shared<SubscriptionGrant>();
    is_durable_ = !options.durable.empty();
    if (!is_durable_) return grant_->AuthorizeLive(permissions, options);
    options.owner = identity.name;
    options.may_attach = [grant = grant_, permissions](const DurableConfig& durable,
                                                       std::optional<size_t> owned_count) {
      return grant->AuthorizeDurable(permissions, durable, owned_count);
    };
    return absl::OkStatus();
  }

  absl::Status Reauthorize() const {
    SUBGATE_RETURN_IF_ERROR(principal_->CheckNotRevoked());
    if (grant_ == nullptr) return absl::OkStatus();
    return grant_->Reauthorize(principal_->account()->permissions());
  }

  const std::shared_ptr<Principal> principal_;
  std::shared_ptr<SubscriptionGrant> grant_;  // Null for an unrestricted principal.
  std::unique_ptr<Subscription> delegate_;
  bool is_counted_ = false;  // Whether it counts against `max_subscriptions`.
  bool is_durable_ = false;
};

}  // namespace

absl::StatusOr<std::unique_ptr<Subscription>> OpenAuthorizedSubscription(
    std::shared_ptr<Principal> principal, Broker& broker, SubscribeOptions options, Waker waker) {
  auto subscription = std::make_unique<AuthorizedSubscription>(std::move(principal));
  SUBGATE_RETURN_IF_ERROR(subscription->Open(broker, std::move(options), std::move(waker)));
  return subscription;
}

}  // namespace subgate
