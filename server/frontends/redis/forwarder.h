// The worker of a Redis bridge.
#pragma once

#include <memory>

#include "server/frontends/bridge/worker.h"

namespace subgate::bridges::redis {

// Forwards the messages of all routes of `bridge`, in both directions. Redis sends each message to
// every subscriber, so only the gateway that holds the bridge's lease forwards.
std::unique_ptr<Worker> CreateForwarder(Bridge& bridge);

}  // namespace subgate::bridges::redis
