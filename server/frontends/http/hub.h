// Handles WebSub requests to subscribe and unsubscribe, and verifies the subscriber's intent.
#pragma once

#include <functional>
#include <string>

#include "server/frontends/http/callback_registry.h"
#include "server/frontends/http/context.h"
#include "server/frontends/http/verification_limiter.h"

namespace subgate::websub {

// Used only on the event loop.
class Hub {
 public:
  Hub(Context& context, CallbackRegistry& callbacks)
      : context_(context), callbacks_(callbacks), limiter_(context.options.max_verifications) {}

  // Validates `form`, whose `hub.mode` is subscribe or unsubscribe. Returns OK if the verification
  // has started. Its result is reported only to the callback.
  absl::Status AcceptRequest(const http::Form& form, const Principal& principal);

 private:
  struct Intent {
    CallbackRecord record;
    std::string callback_host = {};
    bool is_subscribe;
    absl::Duration lease = {};
    std::string verify_token;
  };

  absl::StatusOr<Intent> ParseIntent(const http::Form& form, const Principal& principal) const;
  void Subscribe(const Intent& intent);
  void StoreSubscription(const CallbackRecord& record);
  void Unsubscribe(const Intent& intent);
  // Every intent that the limiter admitted ends in exactly one of these two calls.
  void VerifyIntent(const Intent& intent, std::function<void(bool verified)> done);
  void DenyIntent(const Intent& intent, const std::string& reason);

  Context& context_;
  CallbackRegistry& callbacks_;
  VerificationLimiter limiter_;
};

}  // namespace subgate::websub
