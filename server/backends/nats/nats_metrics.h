// The metrics of the NATS backend's live traffic.
#pragma once

#include "server/metrics/registry.h"

namespace subgate::nats {

struct NatsMetrics {
  explicit NatsMetrics(metrics::Registry& registry)
      : connected(registry.AddGauge("subgate_nats_connected",
                                    "1 while the gateway is connected to NATS.")),
        disconnects(registry.AddCounter("subgate_nats_disconnects_total",
                                        "Times that the gateway lost or left its NATS server.")),
        subscriptions(registry.AddGauge("subgate_nats_subscriptions",
                                        "Subscriptions on NATS for live subscribers.")),
        gateways(registry.AddGauge("subgate_nats_gateways",
                                   "Gateways with a recent heartbeat, including this one.")),
        sent(registry.AddCounter("subgate_nats_sent_messages_total",
                                 "Live messages, requests and replies that NATS confirmed.")),
        received(registry.AddCounter("subgate_nats_received_messages_total",
                                     "Live messages, requests and replies received from NATS.")),
        forwarded(registry.AddCounter(
            "subgate_nats_handed_over_messages_total",
            "Queue group messages that were forwarded to a member on another gateway.")),
        dropped_invalid(AddDropCounter(registry, "invalid")),
        dropped_overload(AddDropCounter(registry, "overload")),
        dropped_no_member(AddDropCounter(registry, "no_member")) {}

  static metrics::Counter& AddDropCounter(metrics::Registry& registry, const char* reason) {
    return registry.AddCounter("subgate_nats_dropped_messages_total",
                               "Messages from NATS that could not be delivered.",
                               {{"reason", reason}});
  }

  metrics::Counter& connected;
  metrics::Counter& disconnects;
  metrics::Counter& subscriptions;
  metrics::Counter& gateways;
  metrics::Counter& sent;
  metrics::Counter& received;
  metrics::Counter& forwarded;
  metrics::Counter& dropped_invalid;
  metrics::Counter& dropped_overload;
  metrics::Counter& dropped_no_member;
};

}  // namespace subgate::nats
