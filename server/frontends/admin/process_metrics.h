// The process_* series that stock dashboards expect, named as in Prometheus's Go client.
#pragma once

#include "server/metrics/registry.h"

namespace subgate {

// Call it at start-up: the time of the call is reported as the process's start.
[[nodiscard]] ScopedHandle AddProcessMetrics(metrics::Registry& registry);

}  // namespace subgate
