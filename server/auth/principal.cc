#include "server/auth/principal.h"

#include <utility>

#include "server/auth/authorized_broker.h"
#include "server/util/status_macros.h"

namespace subgate {

Principal::Principal(Broker& broker, const Environment& environment, std::string name,
                     std::shared_ptr<Account> account)
    : broker_(broker),
      environment_(environment),
      name_(std::move(name)),
      account_(std::move(account)),
      durables_(NewAuthorizedDurables(*this, broker.durables())) {}

void Principal::Revoke(absl::Status reason) {
  if (revoked_) return;
  revocation_ = std::move(reason);
  revoked_ = true;
}

Flow Principal::Publish(Batch batch, const PublishOptions& options, PublishDone done) {
  absl::Status status = Authorize([&](const Permissions& permissions) {
    SUBGATE_RETURN_IF_ERROR(permissions.CheckPublish(batch));
    return account_->ConsumePublishQuota(batch.size(), environment_.clock.Now());
  });
  if (!status.ok()) {
    done(std::move(status));
    return Flow::kContinue;
  }
  return broker_.Publish(std::move(batch), options, std::move(done));
}

absl::StatusOr<std::unique_ptr<Subscription>> Principal::Subscribe(SubscribeOptions options,
                                                                   Waker waker) {
  SUBGATE_RETURN_IF_ERROR(CheckSubscribeOptions(options, environment_.limits));
  return OpenAuthorizedSubscription(shared_from_this(), broker_, std::move(options),
                                    std::move(waker));
}

std::unique_ptr<Requester> Principal::NewRequester(ReplyHandler handler) {
  return NewAuthorizedRequester(shared_from_this(), broker_, environment_, std::move(handler));
}

absl::Status Principal::CheckPublish(std::string_view subject) const {
  return Authorize(
      [&](const Permissions& permissions) { return permissions.CheckPublish(subject); });
}

absl::Status Principal::CheckReadAll(std::span<const std::string> patterns) const {
  return Authorize(
      [&](const Permissions& permissions) { return permissions.CheckReadAll(patterns); });
}

absl::Status Principal::CheckAdmin() const { return Authorize(&Permissions::CheckAdmin); }

absl::StatusOr<ScopedHandle> Principal::AcquireSubscriptionQuota(QuotaCheck check) const {
  if (account_ == nullptr) return ScopedHandle();
  const std::shared_ptr<const Permissions> permissions = account_->permissions();
  const int64_t limit =
      check == QuotaCheck::kEnforceLimit ? permissions->identity().max_subscriptions : INT64_MAX;
  if (!account_->subscriptions().TryAcquire(1, limit)) {
    return permissions->MakeLimitError("max_subscriptions", limit);
  }
  return ScopedHandle([account = account_] { account->subscriptions().Release(1); });
}

}  // namespace subgate
