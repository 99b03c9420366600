// The Subscription through which a frontend consumes a durable.
#pragma once

#include <memory>

#include "absl/status/statusor.h"
#include "server/broker/subscription.h"
#include "server/durable/engine_context.h"

namespace subgate::durable {

// Implements Broker::Subscribe() for `options` that name a durable.
absl::StatusOr<std::unique_ptr<Subscription>> Subscribe(EngineContext& engine,
                                                        const SubscribeOptions& options,
                                                        Waker waker);

// Has the effect of AckChange::Action::kLeave. `subscription` must be a result of Subscribe().
void BeginLeaving(Subscription& subscription);

}  // namespace subgate::durable
