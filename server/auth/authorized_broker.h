// Decorators that enforce a principal's permissions on the broker objects that outlive one call.
// Frontends obtain them through Principal.
#pragma once

#include <memory>

#include "server/auth/principal.h"

namespace subgate {

absl::StatusOr<std::unique_ptr<Subscription>> OpenAuthorizedSubscription(
    std::shared_ptr<Principal> principal, Broker& broker, SubscribeOptions options, Waker waker);

std::unique_ptr<Requester> NewAuthorizedRequester(std::shared_ptr<Principal> principal,
                                                  Broker& broker, const Environment& environment,
                                                  ReplyHandler handler);

std::unique_ptr<Durables> NewAuthorizedDurables(const Principal& principal, Durables& durables);

}  // namespace subgate
