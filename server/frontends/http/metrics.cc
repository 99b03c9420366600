#include "server/frontends/http/metrics.h"

namespace subgate::websub {
namespace {

metrics::Counter& AddDeliveryCounter(metrics::Registry& registry, const char* result) {
  return registry.AddCounter("subgate_websub_deliveries_total", "POSTs to callbacks and webhooks.",
                             {{"result", result}});
}

metrics::Counter& AddVerificationCounter(metrics::Registry& registry, const char* result) {
  return registry.AddCounter("subgate_websub_verifications_total",
                             "Requests to subscribe or unsubscribe at the hub.",
                             {{"result", result}});
}

metrics::Counter& AddReceivedCounter(metrics::Registry& registry, const char* result) {
  return registry.AddCounter("subgate_websub_received_total",
                             "Content from HTTP publishers and followed URLs.",
                             {{"result", result}});
}

}  // namespace

WebSubMetrics::WebSubMetrics(metrics::Registry& registry)
    : accepted_deliveries(AddDeliveryCounter(registry, "accepted")),
      failed_deliveries(AddDeliveryCounter(registry, "failed")),
      dead_letters(AddDeliveryCounter(registry, "dead_lettered")),
      delivery_duration(registry.AddHistogram("subgate_websub_delivery_seconds",
                                              "How long POSTs to callbacks and webhooks took.")),
      successful_verifications(AddVerificationCounter(registry, "verified")),
      failed_verifications(AddVerificationCounter(registry, "failed")),
      denied_verifications(AddVerificationCounter(registry, "denied")),
      throttled_verifications(AddVerificationCounter(registry, "throttled")),
      published_messages(AddReceivedCounter(registry, "published")),
      rejected_messages(AddReceivedCounter(registry, "refused")),
      looped_messages(AddReceivedCounter(registry, "looped")),
      bad_signatures(AddReceivedCounter(registry, "bad_signature")),
      upstream_failures(registry.AddCounter(
          "subgate_websub_upstream_failures_total",
          "Failed fetches of followed or pinged URLs, and failed requests to their hubs.")) {}

}  // namespace subgate::websub
