// The metrics of the HTTP frontend. docs/metrics.md lists them.
#pragma once

#include "server/metrics/registry.h"

namespace subgate::websub {

struct WebSubMetrics {
  explicit WebSubMetrics(metrics::Registry& registry);

  metrics::Counter& accepted_deliveries;
  metrics::Counter& failed_deliveries;
  metrics::Counter& dead_letters;
  metrics::Histogram& delivery_duration;
  metrics::Counter& successful_verifications;
  metrics::Counter& failed_verifications;
  metrics::Counter& denied_verifications;
  metrics::Counter& throttled_verifications;
  metrics::Counter& published_messages;
  metrics::Counter& rejected_messages;
  metrics::Counter& looped_messages;
  metrics::Counter& bad_signatures;
  metrics::Counter& upstream_failures;
};

}  // namespace subgate::websub
