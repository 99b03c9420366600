// The metrics of live delivery.
#pragma once

#include <map>

#include "server/metrics/registry.h"
#include "wire/error.h"

namespace subgate::router {

struct LiveMetrics {
  explicit LiveMetrics(metrics::Registry& registry);

  metrics::Counter& received_messages;
  metrics::Counter& received_bytes;
  metrics::Counter& unrouted_messages;
  metrics::Counter& paused_publishes;
  metrics::Counter& subscriptions;
  metrics::Counter& requests_answered;
  metrics::Counter& requests_failed;
  metrics::Counter& requests_unrouted;
  metrics::Counter& requests_timed_out;
  metrics::Counter& requests_abandoned;
  metrics::Counter& requests_rejected;
  metrics::Histogram& request_duration;
  std::map<wire::Reason, metrics::Counter*> closes;
  std::map<wire::Reason, metrics::Counter*> drops;
};

}  // namespace subgate::router
