#include "server/router/live_metrics.h"

#include <string>

namespace subgate::router {
namespace {

using wire::Reason;

metrics::Counter& AddRequestCounter(metrics::Registry& registry, const char* outcome) {
  return registry.AddCounter("subgate_requests_total", "Requests, by outcome.",
                             {{"outcome", outcome}});
}

metrics::Labels MakeReasonLabels(Reason reason) {
  return {{"reason", std::string(GetReasonName(reason))}};
}

}  // namespace

LiveMetrics::LiveMetrics(metrics::Registry& registry)
    : received_messages(registry.AddCounter("subgate_received_messages_total",
                                            "Messages, requests and replies received.")),
      received_bytes(registry.AddCounter("subgate_received_bytes_total",
                                         "The encoded size of the received messages.")),
      unrouted_messages(registry.AddCounter("subgate_unrouted_messages_total",
                                            "Published messages that had no receiver.")),
      paused_publishes(registry.AddCounter(
          "subgate_paused_publishes_total",
          "Batches whose publisher had to wait for a full subscriber or the memory budget.")),
      subscriptions(registry.AddGauge("subgate_subscriptions", "Open live subscriptions.")),
      requests_answered(AddRequestCounter(registry, "answered")),
      requests_failed(AddRequestCounter(registry, "responder_error")),
      requests_unrouted(AddRequestCounter(registry, "no_responders")),
      requests_timed_out(AddRequestCounter(registry, "timeout")),
      requests_abandoned(AddRequestCounter(registry, "abandoned")),
      requests_rejected(AddRequestCounter(registry, "refused")),
      request_duration(registry.AddHistogram("subgate_request_duration_seconds",
                                             "The time from a request to its first reply.")) {
  const auto add_drops = [&](Reason reason) {
    drops[reason] =
        &registry.AddCounter("subgate_dropped_messages_total",
                             "Buffered messages that were not sent.", MakeReasonLabels(reason));
  };
  for (const Reason reason :
       {Reason::kClientLeft, Reason::kSlowSubscriber, Reason::kMemoryBudget, Reason::kDraining}) {
    closes[reason] =
        &registry.AddCounter("subgate_subscription_closes_total", "Live subscriptions that ended.",
                             MakeReasonLabels(reason));
    add_drops(reason);
  }
  add_drops(Reason::kSubscriberFull);
  add_drops(Reason::kRequestTimeout);
}

}  // namespace subgate::router
