// An authenticated caller. Frontends use the broker only through a Principal when they act for a
// client, so this is where publishes, subscriptions and requests are authorized.
#pragma once

#include <atomic>
#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <string>

#include "server/auth/account.h"
#include "server/broker/broker.h"
#include "server/util/scoped_handle.h"

namespace subgate {

enum class QuotaCheck : uint8_t { kEnforceLimit, kIgnoreLimit };

// Thread-safe. A reload can change the permissions at any time, so each call checks them again.
class Principal : public std::enable_shared_from_this<Principal> {
 public:
  // A null `account` makes the principal unrestricted.
  Principal(Broker& broker, const Environment& environment, std::string name,
            std::shared_ptr<Account> account);

  // The identity's name, or an empty string for an anonymous caller.
  const std::string& name() const { return name_; }
  // Returns an error once the credential is revoked or has expired. All operations then fail with
  // it.
  absl::Status CheckNotRevoked() const { return revoked_ ? revocation_ : absl::OkStatus(); }

  // The Broker methods of the same names, with authorization. A subscription that loses its
  // permission reports its end the next time that it is polled.
  Flow Publish(Batch batch, const PublishOptions& options, PublishDone done);
  absl::StatusOr<std::unique_ptr<Subscription>> Subscribe(SubscribeOptions options, Waker waker);
  std::unique_ptr<Requester> NewRequester(ReplyHandler handler);
  // Admins may perform all operations. Others may consume, inspect, seek and delete the durables
  // that they own.
  Durables& durables() { return *durables_; }

  // Checks for operations that a frontend performs itself, such as delivering to a callback.
  // `patterns` must be valid.
  absl::Status CheckPublish(std::string_view subject) const;
  absl::Status CheckReadAll(std::span<const std::string> patterns) const;
  absl::Status CheckAdmin() const;
  // Counts a callback against max_subscriptions until the result is released.
  absl::StatusOr<ScopedHandle> AcquireSubscriptionQuota(QuotaCheck check) const;

  // The remaining methods are for server/auth only.
  Account* account() const { return account_.get(); }
  // Returns the result of `check` on the current Permissions. Does not call it if the principal is
  // revoked or unrestricted.
  template <typename Check>
  absl::Status Authorize(Check check) const {
    if (revoked_) return revocation_;
    return account_ == nullptr ? absl::OkStatus() : std::invoke(check, *account_->permissions());
  }
  // Makes all later operations fail with `reason`, unless the principal is revoked already. Calls
  // must not overlap.
  void Revoke(absl::Status reason);

 private:
  Broker& broker_;
  const Environment environment_;
  const std::string name_;
  const std::shared_ptr<Account> account_;
  const std::unique_ptr<Durables> durables_;
  absl::Status revocation_;  // Written once, before `revoked_` is set.
  std::atomic<bool> revoked_ = false;
};

}  // namespace subgate
