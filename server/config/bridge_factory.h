// Selects the Redis or the Kafka implementation of a bridge.
#pragma once

#include "absl/status/status.h"
#include "server/frontends/bridge/worker.h"

namespace subgate {

// Fails if this build omits the bridge's implementation, or if its Kafka `properties` are invalid.
// `options` must have passed CheckLastBridge(). It does not connect.
absl::Status CheckBridgeSupported(const bridges::Options& options);

// The bridge's options must have passed CheckBridgeSupported().
bridges::WorkerList CreateBridgeWorkers(bridges::Bridge& bridge);

}  // namespace subgate
