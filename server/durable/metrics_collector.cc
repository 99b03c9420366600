#include "server/durable/metrics_collector.h"

#include <algorithm>
#include <array>
#include <map>
#include <string>

namespace subgate::durable {
namespace {

struct MetricDefinition {
  const char* name;
  const char* help;
};

constexpr std::array<MetricDefinition, 12> kDurableMetrics = {{
    {"backlog_messages", "Unacknowledged messages, including those in flight."},
    {"backlog_bytes", "The size of the unacknowledged messages."},
    {"in_flight_messages", "Messages that were delivered and await a response."},
    {"oldest_age_seconds", "The age of the oldest unacknowledged message, or 0."},
    {"dead_letters", "Stored dead letters."},
    {"retained_bytes", "The size of the messages that are retained for a seek."},
    {"consumers", "Attached consumers."},
    {"deliveries_total", "Messages sent to consumers."},
    {"redeliveries_total", "Deliveries of a message that had been sent before."},
    {"acks_total", "Messages that were acknowledged."},
    {"dead_lettered_total", "Messages that became dead letters."},
    {"dropped_total", "Messages dropped by a limit or a seek."},
}};
constexpr size_t kOldestAgeIndex = 3;

// In the order of kDurableMetrics.
using MetricValues = std::array<double, kDurableMetrics.size()>;

MetricValues MakeMetricValues(const DurableInfo& info, int64_t retained_bytes,
                              const DeliveryCounters& counters) {
  const auto to_doubles = [](auto... value) { return MetricValues{static_cast<double>(value)...}; };
  return to_doubles(info.backlog_count, info.backlog_bytes, info.in_flight_count,
                    absl::ToDoubleSeconds(info.oldest_age.value_or(absl::ZeroDuration())),
                    info.dead_letter_count, retained_bytes, info.consumer_count, counters.delivered,
                    counters.redelivered, counters.acknowledged, counters.dead_lettered,
                    counters.dropped);
}

void Accumulate(const MetricValues& values, MetricValues& totals) {
  for (size_t i = 0; i < totals.size(); ++i) {
    totals[i] = i == kOldestAgeIndex ? std::max(totals[i], values[i]) : totals[i] + values[i];
  }
}

}  // namespace

void CollectMetrics(EngineContext& engine, std::vector<prometheus::MetricFamily>& families) {
  std::map<std::string, MetricValues> values_by_label;
  // Callbacks are numerous and short-lived, so they share one label.
  MetricValues& callback_values = values_by_label["$callbacks"];
  size_t durable_count = 0;
  bool writable = false;
  {
    const EngineLock lock(engine.state());
    writable = engine.storage().CheckWritable().ok();
    durable_count = engine.catalog().durables().size();
    callback_values = MakeMetricValues({}, 0, engine.state().callback_counters());
  }
  engine.ForEachDurable([&](const DurablePtr& durable) {
    MetricValues values;
    bool callback = false;
    {
      const EngineLock lock(engine.state());
      if (durable->deleted()) return;
      callback = durable->config().callback;
      values = MakeMetricValues(durable->GetStatistics(), durable->counts().retained_bytes,
                                durable->counters());
    }
    Accumulate(values, callback ? callback_values : values_by_label[durable->name()]);
  });

  metrics::AddGauge(families, "subgate_store_writable", "1 unless stored publishes are rejected.",
                    writable ? 1 : 0);
  metrics::AddGauge(families, "subgate_durables", "Durable subscriptions.",
                    static_cast<double>(durable_count));
  for (size_t i = 0; i < kDurableMetrics.size(); ++i) {
    const std::string name = std::string("subgate_durable_") + kDurableMetrics[i].name;
    const prometheus::MetricType type =
        name.ends_with("_total") ? prometheus::MetricType::Counter : prometheus::MetricType::Gauge;
    prometheus::MetricFamily& family =
        families.emplace_back(metrics::MakeFamily(name, kDurableMetrics[i].help, type));
    for (const auto& [label, values] : values_by_label) {
      metrics::AddSample(family, values[i], {{"durable", label}});
    }
  }
}

}  // namespace subgate::durable
