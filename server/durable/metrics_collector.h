// The metrics that a scrape reads from the durables.
#pragma once

#include <vector>

#include "prometheus/metric_family.h"
#include "server/durable/engine_context.h"

namespace subgate::durable {

// Appends to `families`. It does no I/O, and releases the engine lock between durables.
void CollectMetrics(EngineContext& engine, std::vector<prometheus::MetricFamily>& families)
    ABSL_LOCKS_EXCLUDED(engine_mutex);

}  // namespace subgate::durable
