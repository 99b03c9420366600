// The workers of a Kafka bridge.
#pragma once

#include <memory>
#include <vector>

#include "server/frontends/bridge/worker.h"

namespace subgate::bridges::kafka {

// Fails if librdkafka rejects one of `options.properties`, or the bridge must control it.
absl::Status CheckProperties(const Options& options);

// Creates a source for each inbound route, and a sink for each durable of the outbound routes.
WorkerList CreateWorkers(Bridge& bridge);

// A sink produces a durable subscription's messages to a topic, and acknowledges each once Kafka
// has. `routes` share that durable, which this call creates if the broker is available.
std::unique_ptr<Worker> CreateSink(Bridge& bridge, const std::vector<const Route*>& routes);

// A source publishes a topic's records, and commits their offsets once the broker has confirmed.
std::unique_ptr<Worker> CreateSource(Bridge& bridge, const Route& route);

}  // namespace subgate::bridges::kafka
