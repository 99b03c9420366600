// The operator's view of the HTTP frontend: its part of AdminService, and its state gauges.
#pragma once

#include <memory>
#include <vector>

#include "server/broker/websub_admin.h"
#include "server/frontends/http/callback_registry.h"
#include "server/frontends/http/follower.h"

namespace subgate::websub {

std::unique_ptr<WebSubAdmin> CreateAdmin(Context& context, CallbackRegistry& callbacks,
                                         Follower& follower,
                                         const HealthReplicator& health_replicator);

// Returns the health of all follows, and of the callbacks that have had an error. Call it on the
// event loop.
HealthReplicator::Entries CollectHealth(const CallbackRegistry& callbacks,
                                        const Follower& follower);

// Appends the numbers of callbacks and follows in each state to `families`. Call it on the event
// loop.
void CollectStateGauges(const CallbackRegistry& callbacks, const Follower& follower,
                        const HealthReplicator& health_replicator,
                        std::vector<prometheus::MetricFamily>& families);

}  // namespace subgate::websub
