#include "server/metrics/registry.h"

#include <algorithm>
#include <limits>

namespace subgate::metrics {

using prometheus::MetricFamily;
using prometheus::MetricType;

int64_t Counter::value() const {
  int64_t sum = 0;
  for (const Cell& cell : cells_) sum += cell.value.load(std::memory_order_relaxed);
  return sum;
}

void Histogram::Observe(absl::Duration duration, int64_t count) {
  const int64_t nanos = absl::ToInt64Nanoseconds(duration);
  const auto bucket = static_cast<size_t>(std::ranges::lower_bound(kBoundsMicros, nanos / 1000) -
                                          kBoundsMicros.begin());
  Cell& cell = cells_[GetShardIndex()];
  cell.counts[bucket].fetch_add(count, std::memory_order_relaxed);
  cell.seconds.fetch_add(1e-9 * static_cast<double>(nanos) * static_cast<double>(count),
                         std::memory_order_relaxed);
}

prometheus::ClientMetric::Histogram Histogram::value() const {
  prometheus::ClientMetric::Histogram sum;
  for (const Cell& cell : cells_) sum.sample_sum += cell.seconds.load(std::memory_order_relaxed);
  for (size_t i = 0; i <= kBoundsMicros.size(); ++i) {
    for (const Cell& cell : cells_) {
      sum.sample_count += static_cast<uint64_t>(cell.counts[i].load(std::memory_order_relaxed));
    }
    sum.bucket.push_back({.cumulative_count = sum.sample_count,
                          .upper_bound = i < kBoundsMicros.size()
                                             ? static_cast<double>(kBoundsMicros[i]) / 1e6
                                             : std::numeric_limits<double>::infinity()});
  }
  return sum;
}

Registry::Family& Registry::FindOrAdd(const std::string& name, const std::string& help,
                                      MetricType type) {
  Family& family = families_[name];
  family.help = help;
  family.type = type;
  return family;
}

Counter& Registry::AddCounter(const std::string& name, const std::string& help,
                              const Labels& labels) {
  const Lock lock(mutex_);
  return FindOrAdd(name, help, MetricType::Counter).counters[labels];
}

Counter& Registry::AddGauge(const std::string& name, const std::string& help,
                            const Labels& labels) {
  const Lock lock(mutex_);
  return FindOrAdd(name, help, MetricType::Gauge).counters[labels];
}

Histogram& Registry::AddHistogram(const std::string& name, const std::string& help,
                                  const Labels& labels) {
  const Lock lock(mutex_);
  return FindOrAdd(name, help, MetricType::Histogram).histograms[labels];
}

ScopedHandle Registry::AddCollector(Collector collector) {
  const Lock lock(collectors_mutex_);
  const auto position = collectors_.insert(collectors_.end(), std::move(collector));
  return ScopedHandle([this, position] {
    const Lock lock(collectors_mutex_);
    collectors_.erase(position);
  });
}

int64_t Registry::Sum(const std::string& name) const {
  const Lock lock(mutex_);
  const auto found = families_.find(name);
  if (found == families_.end()) return 0;
  int64_t sum = 0;
  for (const auto& [labels, counter] : found->second.counters) sum += counter.value();
  return sum;
}

std::vector<Bucket> Registry::Buckets(const std::string& name) const {
  const Lock lock(mutex_);
  const auto found = families_.find(name);
  if (found == families_.end()) return {};
  return found->second.histograms.at({}).value().bucket;
}

std::vector<MetricFamily> Registry::Collect() const {
  std::vector<MetricFamily> all;
  {
    const Lock lock(mutex_);
    for (const auto& [name, family] : families_) {
      MetricFamily& out = all.emplace_back(MakeFamily(name, family.help, family.type));
      for (const auto& [labels, counter] : family.counters) {
        AddSample(out, static_cast<double>(counter.value()), labels);
      }
      for (const auto& [labels, histogram] : family.histograms) {
        AddSample(out, 0, labels);
        out.metric.back().histogram = histogram.value();
      }
    }
  }
  const Lock lock(collectors_mutex_);
  for (const Collector& collector : collectors_) collector(all);
  return all;
}

MetricFamily MakeFamily(std::string name, std::string help, MetricType type) {
  return {.name = std::move(name), .help = std::move(help), .type = type, .metric = {}};
}

void AddSample(MetricFamily& family, double value, const Labels& labels) {
  prometheus::ClientMetric& metric = family.metric.emplace_back();
  for (const auto& [name, text] : labels) metric.label.push_back({.name = name, .value = text});
  (family.type == MetricType::Counter ? metric.counter.value : metric.gauge.value) = value;
}

void AddGauge(std::vector<prometheus::MetricFamily>& families, std::string name, std::string help,
              double value) {
  families.push_back(MakeFamily(std::move(name), std::move(help), prometheus::MetricType::Gauge));
  AddSample(families.back(), value);
}

}  // namespace subgate::metrics
