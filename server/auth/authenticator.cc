#include "server/auth/authenticator.h"

#include <openssl/crypto.h>

#include <algorithm>
#include <list>
#include <map>
#include <utility>

#include "absl/container/flat_hash_map.h"
#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"
#include "absl/strings/match.h"
#include "absl/strings/str_split.h"
#include "server/util/status_macros.h"
#include "wire/error.h"
#include "wire/text.h"

namespace subgate {
namespace {

absl::Status MakeUnauthenticatedError(const std::string& message) {
  return wire::Error(wire::Reason::kUnauthenticated, message);
}

// Returns the token in an `authorization` header, or an empty string if it has none.
std::string ParseToken(std::string_view authorization) {
  const std::pair<absl::string_view, absl::string_view> parts =
      absl::StrSplit(wire::ToAbsl(authorization), absl::MaxSplits(' ', 1));
  const absl::string_view scheme = parts.first;
  const absl::string_view value = absl::StripAsciiWhitespace(parts.second);
  if (absl::EqualsIgnoreCase(scheme, "bearer")) return std::string(value);
  std::string user_and_password;
  if (absl::EqualsIgnoreCase(scheme, "basic") && absl::Base64Unescape(value, &user_and_password)) {
    return user_and_password.substr(user_and_password.find(':') + 1);
  }
  return "";
}

// Keeps the duration of a lookup from revealing a prefix of a token.
struct ConstantTimeEqual {
  bool operator()(const std::string& left, const std::string& right) const {
    return left.size() == right.size() &&
           CRYPTO_memcmp(left.data(), right.data(), left.size()) == 0;
  }
};
using PrincipalMap = absl::flat_hash_map<std::string, std::shared_ptr<Principal>,
                                         absl::Hash<std::string>, ConstantTimeEqual>;

// Each credential has its own principal, so that it can be revoked independently.
struct CredentialIndex {
  PrincipalMap by_token;
  PrincipalMap by_certificate_name;
  PrincipalMap by_identity_name;
  // Has an entry for each listener that accepts callers without a credential.
  std::map<ListenerType, std::shared_ptr<Principal>> anonymous;
};

absl::StatusOr<std::shared_ptr<Principal>> LookUpPrincipal(const PrincipalMap& principals,
                                                           const std::string& key,
                                                           const char* not_found_message) {
  const auto entry = principals.find(key);
  if (entry == principals.end()) return MakeUnauthenticatedError(not_found_message);
  SUBGATE_RETURN_IF_ERROR(entry->second->CheckNotRevoked());
  return entry->second;
}

void RevokeAllPrincipals(const CredentialIndex& index) {
  const absl::Status reason = MakeUnauthenticatedError("the credential was revoked");
  for (const PrincipalMap* principals :
       {&index.by_token, &index.by_certificate_name, &index.by_identity_name}) {
    for (const auto& [key, principal] : *principals) principal->Revoke(reason);
  }
  for (const auto& [listener_type, principal] : index.anonymous) {
    principal->Revoke(MakeUnauthenticatedError("the gateway now requires a credential"));
  }
}

class AuthenticatorImpl final : public Authenticator,
                                public std::enable_shared_from_this<AuthenticatorImpl> {
 public:
  AuthenticatorImpl(Broker& broker, const Environment& environment)
      : broker_(broker), environment_(environment) {}

  absl::StatusOr<std::shared_ptr<Principal>> Authenticate(ListenerType listener_type,
                                                          const Credentials& credentials) override {
    const Lock lock(mutex_);
    if (!credentials.authorization.empty() && identities_enabled_) {
      return LookUpPrincipal(
          index_.by_token, ParseToken(credentials.authorization),
          "the token is unknown; send \"authorization: Bearer TOKEN\" with a valid token");
    }
    for (const std::string& name : credentials.certificate_names) {
      if (index_.by_certificate_name.contains(name)) {
        return LookUpPrincipal(index_.by_certificate_name, name, "");
      }
    }
    if (credentials.certificate_names.empty() || index_.anonymous.contains(listener_type)) {
      return GetAnonymousPrincipal(listener_type);
    }
    return MakeUnauthenticatedError("no identity has the certificate name " +
                                    wire::Quote(credentials.certificate_names.front()));
  }

  absl::StatusOr<std::shared_ptr<Principal>> FindPrincipal(ListenerType listener_type,
                                                           const std::string& name) override {
    const Lock lock(mutex_);
    if (name.empty()) return GetAnonymousPrincipal(listener_type);
    return LookUpPrincipal(index_.by_identity_name, name, "the identity was removed");
  }

  void Update(AccessOptions options) override {
    {
      const Lock lock(mutex_);
      options_ = std::move(options);
      if (!options_.identities.empty()) identities_enabled_ = true;
      RebuildIndex();
    }
    NotifyListeners();
  }

  ScopedHandle AddChangeListener(std::function<void()> listener) override {
    const Lock lock(listeners_mutex_);
    const auto position = listeners_.insert(listeners_.end(), std::move(listener));
    return ScopedHandle([this, position] {
      const Lock erase_lock(listeners_mutex_);
      listeners_.erase(position);
    });
  }

 private:
  absl::StatusOr<std::shared_ptr<Principal>> GetAnonymousPrincipal(ListenerType listener_type) const
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    const auto entry = index_.anonymous.find(listener_type);
    if (entry != index_.anonymous.end()) return entry->second;
    return MakeUnauthenticatedError(
        "a credential is required; send a token or a client certificate");
  }

  void NotifyListeners() {
    const Lock lock(listeners_mutex_);
    for (const std::function<void()>& listener : listeners_) listener();
  }

  // Builds `index_` from `options_`. Principals that remain valid move to the new index, so their
  // streams stay open. The others are revoked.
  void RebuildIndex() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    CredentialIndex old_index = std::exchange(index_, {});
    IndexIdentities(old_index);
    IndexAnonymousPrincipals(old_index);
    RevokeAllPrincipals(old_index);
    ScheduleExpiryCheck();
  }

  void IndexIdentities(CredentialIndex& old_index) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    const absl::Time now = environment_.clock.WallTime();
    next_expiry_time_ = absl::InfiniteFuture();
    auto old_accounts = std::exchange(accounts_, {});
    for (const Identity& identity : options_.identities) {
      std::shared_ptr<Account> account = old_accounts[identity.name];
      if (account == nullptr) account = std::make_shared<Account>();
      account->set_permissions(std::make_shared<Permissions>(identity));
      accounts_[identity.name] = account;
      const bool expired = identity.expires <= now;
      if (!expired) next_expiry_time_ = std::min(next_expiry_time_, identity.expires);

      const auto add_credential = [&](PrincipalMap& principals, PrincipalMap& old_principals,
                                      const std::string& key) {
        const auto old = old_principals.find(key);
        if (old != old_principals.end() && old->second->name() == identity.name &&
            old->second->CheckNotRevoked().ok()) {
          principals.insert(old_principals.extract(old));
        } else {
          principals[key] =
              std::make_shared<Principal>(broker_, environment_, identity.name, account);
        }
        if (!expired) return;
        principals[key]->Revoke(MakeUnauthenticatedError(
            "the identity " + wire::Quote(identity.name) + " has expired"));
      };
      add_credential(index_.by_identity_name, old_index.by_identity_name, identity.name);
      for (const std::string& token : identity.tokens) {
        add_credential(index_.by_token, old_index.by_token, token);
      }
      for (const std::string& name : identity.certificate_names) {
        add_credential(index_.by_certificate_name, old_index.by_certificate_name, name);
      }
    }
  }

  void IndexAnonymousPrincipals(CredentialIndex& old_index) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    public_account_->set_permissions(
        std::make_shared<Permissions>(Identity{.publish = {.allow = options_.public_publish},
                                               .subscribe = {.allow = options_.public_subscribe}}));
    if (!identities_enabled_ || options_.allow_anonymous) {
      AddAnonymousPrincipal(ListenerType::kGrpc, nullptr, old_index);
    }
    if (!identities_enabled_ && !options_.admin_exposed) {
      AddAnonymousPrincipal(ListenerType::kAdmin, nullptr, old_index);
    }
    AddAnonymousPrincipal(ListenerType::kProxiedHttp, public_account_, old_index);
    const bool restrict_http = identities_enabled_ || options_.http_exposed;
    AddAnonymousPrincipal(ListenerType::kHttp, restrict_http ? public_account_ : nullptr,
                          old_index);
  }

  // A null `account` makes the principal unrestricted.
  void AddAnonymousPrincipal(ListenerType listener_type, const std::shared_ptr<Account>& account,
                             CredentialIndex& old_index) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    const auto old = old_index.anonymous.find(listener_type);
    if (old != old_index.anonymous.end() && old->second->account() == account.get()) {
      index_.anonymous.insert(old_index.anonymous.extract(old));
    } else {
      index_.anonymous[listener_type] =
          std::make_shared<Principal>(broker_, environment_, "", account);
    }
  }

  // Waits at most one second, because timers are monotonic and the wall clock can be adjusted.
  void ScheduleExpiryCheck() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    Clock& clock = environment_.clock;
    clock.Cancel(expiry_timer_);
    if (next_expiry_time_ == absl::InfiniteFuture()) return;
    const absl::Duration delay = std::min(next_expiry_time_ - clock.WallTime(), absl::Seconds(1));
    expiry_timer_ = clock.After(delay, [weak_self = weak_from_this()] {
      if (const auto self = weak_self.lock()) self->RevokeExpiredIdentities();
    });
  }

  void RevokeExpiredIdentities() {
    {
      const Lock lock(mutex_);
      if (environment_.clock.WallTime() < next_expiry_time_) {
        ScheduleExpiryCheck();
        return;
      }
      RebuildIndex();
    }
    NotifyListeners();
  }

  Broker& broker_;
  const Environment environment_;
  // Has the permissions of --public-publish and --public-subscribe.
  const std::shared_ptr<Account> public_account_ = std::make_shared<Account>();

  Mutex mutex_;
  AccessOptions options_ ABSL_GUARDED_BY(mutex_);
  // Set by the first identity and never cleared: removing the last one must not admit everybody.
  bool identities_enabled_ ABSL_GUARDED_BY(mutex_) = false;
  std::map<std::string, std::shared_ptr<Account>> accounts_ ABSL_GUARDED_BY(mutex_);
  CredentialIndex index_ ABSL_GUARDED_BY(mutex_);
  absl::Time next_expiry_time_ ABSL_GUARDED_BY(mutex_);
  Clock::Timer expiry_timer_ ABSL_GUARDED_BY(mutex_);

  Mutex listeners_mutex_;
  std::list<std::function<void()>> listeners_ ABSL_GUARDED_BY(listeners_mutex_);
};

}  // namespace

std::shared_ptr<Authenticator> Authenticator::Create(AccessOptions options, Broker& broker,
                                                     const Environment& environment) {
  auto authenticator = std::make_shared<AuthenticatorImpl>(broker, environment);
  authenticator->Update(std::move(options));
  return authenticator;
}

}  // namespace subgate
