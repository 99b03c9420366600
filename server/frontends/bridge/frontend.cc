#include "server/frontends/bridge/frontend.h"

#include <algorithm>
#include <iterator>
#include <numeric>

#include "absl/time/clock.h"
#include "subgate/v1/admin.pb.h"

namespace subgate::bridges {
namespace {

constexpr absl::Duration kRedisStartTimeout = absl::Seconds(1);
// Used when the gateway is destroyed without a drain, as after a failed start.
constexpr absl::Duration kDefaultStopTimeout = absl::Seconds(2);

v1::Bridge::State ConvertToProto(State state) {
  constexpr std::array kProtoByState = {v1::Bridge::STATE_UP, v1::Bridge::STATE_STANDBY,
                                        v1::Bridge::STATE_CONNECTING, v1::Bridge::STATE_DOWN};
  return kProtoByState[static_cast<size_t>(state)];
}

}  // namespace

Frontend::Frontend(const std::vector<Options>& bridges, const Context& context,
                   const WorkerFactory& create_workers) {
  for (const Options& options : bridges) {
    bridges_.push_back(std::make_unique<Bridge>(options, context));
    std::ranges::move(create_workers(*bridges_.back()), std::back_inserter(workers_));
  }
  metrics_collector_ = context.environment.metrics.AddCollector(
      [this](auto& families) { CollectMetrics(families); });
  for (const auto& worker : workers_) worker->Start();
  WaitForRedisBridges(context.environment.clock);
}

Frontend::~Frontend() { Stop(kDefaultStopTimeout); }

// Redis does not retain messages, so the gateway should subscribe before it reports readiness.
void Frontend::WaitForRedisBridges(Clock& clock) const {
  const auto is_connecting_to_redis = [](const std::unique_ptr<Bridge>& bridge) {
    return !bridge->options().is_kafka() && bridge->GetHealth().state == State::kConnecting;
  };
  const absl::Time deadline = clock.Now() + kRedisStartTimeout;
  while (std::ranges::any_of(bridges_, is_connecting_to_redis) && clock.Now() < deadline) {
    absl::SleepFor(absl::Milliseconds(1));
  }
}

void Frontend::BeginDrain() {
  for (const auto& worker : workers_) worker->BeginDrain();
}

void Frontend::Stop(absl::Duration timeout) {
  std::vector<std::future<void>> completions;
  completions.reserve(workers_.size());
  for (const auto& worker : workers_) completions.push_back(worker->Stop(timeout));
  for (const std::future<void>& completion : completions) completion.wait();
  workers_.clear();
}

void Frontend::AppendStatus(v1::GetStatusResponse& response) const {
  for (const auto& bridge : bridges_) {
    const Bridge::Health health = bridge->GetHealth();
    const Bridge::Counters& counters = bridge->counters();
    v1::Bridge& entry = *response.add_bridges();
    entry.set_name(bridge->options().GetName());
    entry.set_server(bridge->options().GetServerAddress());
    entry.set_state(ConvertToProto(health.state));
    entry.set_last_error(health.error);
    entry.set_in_count(counters.inbound);
    entry.set_out_count(counters.outbound);
    entry.set_failed_count(std::accumulate(counters.failed_by_reason.begin(),
                                           counters.failed_by_reason.end(), int64_t{0}));
  }
}

void Frontend::CollectMetrics(std::vector<prometheus::MetricFamily>& families) const {
  using metrics::MakeFamily;
  constexpr auto kCounter = prometheus::MetricType::Counter;
  auto up = MakeFamily("subgate_bridge_up", "1 if a bridge is up or on standby, otherwise 0.",
                       prometheus::MetricType::Gauge);
  auto outages = MakeFamily("subgate_bridge_outages_total", "Times a bridge went down.", kCounter);
  auto gaps = MakeFamily("subgate_bridge_gaps_total",
                         "Times a Redis bridge resumed after an outage, a failover or a takeover.",
                         kCounter);
  auto messages =
      MakeFamily("subgate_bridge_messages_total", "Messages that a bridge forwarded.", kCounter);
  auto echoes = MakeFamily("subgate_bridge_echoes_total",
                           "Messages that were not sent back to their origin.", kCounter);
  auto failed = MakeFamily("subgate_bridge_failed_messages_total",
                           "Messages that a bridge could not forward.", kCounter);
  for (const auto& bridge : bridges_) {
    const auto add_sample = [&](auto& family, int64_t value, metrics::Labels labels) {
      labels["bridge"] = bridge->options().GetName();
      metrics::AddSample(family, static_cast<double>(value), labels);
    };
    const Bridge::Counters& counters = bridge->counters();
    add_sample(up, bridge->GetHealth().state <= State::kStandby ? 1 : 0, {});
    add_sample(outages, counters.outages, {});
    add_sample(gaps, counters.gaps, {});
    add_sample(messages, counters.inbound, {{"direction", "in"}});
    add_sample(messages, counters.outbound, {{"direction", "out"}});
    add_sample(echoes, counters.echoes, {});
    for (size_t i = 0; i < kFailureReasonLabels.size(); ++i) {
      add_sample(failed, counters.failed_by_reason[i], {{"reason", kFailureReasonLabels[i]}});
    }
  }
  families.insert(families.end(), {up, outages, gaps, messages, echoes, failed});
}

}  // namespace subgate::bridges
