// Acks and admin calls, passed on to the keeper.
#pragma once

#include <memory>

#include "server/backends/nats/store/uplink.h"
#include "server/broker/durables.h"
#include "server/broker/limits.h"

namespace subgate::nats::js {

// Calls fail at once while `connection` is not ready.
std::unique_ptr<Durables> NewRemoteDurables(Uplink& uplink, const Connection& connection,
                                            const Limits& limits);

}  // namespace subgate::nats::js
