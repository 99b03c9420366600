// Metrics that are cheap enough for the message path. prometheus-cpp's own Histogram::Observe locks
// and its Family::Add allocates, so these count per thread and are summed when scraped.
#pragma once

#include <array>
#include <atomic>
#include <cstdint>
#include <functional>
#include <list>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "absl/time/time.h"
#include "prometheus/collectable.h"
#include "prometheus/metric_family.h"
#include "server/util/mutex.h"
#include "server/util/scoped_handle.h"

namespace subgate::metrics {

using Labels = std::map<std::string, std::string>;
using Bucket = prometheus::ClientMetric::Bucket;

constexpr size_t kShardCount = 8;
// Returns the index of the calling thread's shard.
inline size_t GetShardIndex() {
  static std::atomic<size_t> threads = 0;
  static thread_local const size_t shard = threads++ % kShardCount;
  return shard;
}

// A counter or, with negative amounts, a gauge.
class Counter {
 public:
  void Add(int64_t amount = 1) {
    cells_[GetShardIndex()].value.fetch_add(amount, std::memory_order_relaxed);
  }
  int64_t value() const;

 private:
  struct alignas(64) Cell {
    std::atomic<int64_t> value = 0;
  };
  std::array<Cell, kShardCount> cells_;
};

// Durations from 50 microseconds to a minute.
class Histogram {
 public:
  // Records `count` events that each took `duration`.
  void Observe(absl::Duration duration, int64_t count = 1);
  prometheus::ClientMetric::Histogram value() const;

 private:
  static constexpr std::array<int64_t, 18> kBoundsMicros = {
      50,     100,     250,     500,     1'000,     2'500,     5'000,     10'000,     25'000,
      50'000, 100'000, 250'000, 500'000, 1'000'000, 2'500'000, 5'000'000, 10'000'000, 60'000'000};
  struct alignas(64) Cell {
    std::array<std::atomic<int64_t>, kBoundsMicros.size() + 1> counts = {};
    std::atomic<double> seconds = 0;
  };
  std::array<Cell, kShardCount> cells_;
};

// Owns the series, which are exported with the value zero as soon as they are added. Adding the
// same name and labels again returns the same series. Thread-safe. Look a series up once, outside
// the message path.
class Registry final : public prometheus::Collectable {
 public:
  using Collector = std::function<void(std::vector<prometheus::MetricFamily>&)>;

  Counter& AddCounter(const std::string& name, const std::string& help, const Labels& labels = {});
  Counter& AddGauge(const std::string& name, const std::string& help, const Labels& labels = {});
  Histogram& AddHistogram(const std::string& name, const std::string& help,
                          const Labels& labels = {});
  // For values that are read when scraped. Releasing the handle waits for a running scrape.
  ScopedHandle AddCollector(Collector collector);

  // Return the sum of a counter's series, and the buckets of a histogram without labels. For an
  // unknown name, the results are zero and empty.
  int64_t Sum(const std::string& name) const;
  std::vector<Bucket> Buckets(const std::string& name) const;

  std::vector<prometheus::MetricFamily> Collect() const override;

 private:
  struct Family {
    std::string help;
    prometheus::MetricType type;
    std::map<Labels, Counter> counters;
    std::map<Labels, Histogram> histograms;
  };
  Family& FindOrAdd(const std::string& name, const std::string& help, prometheus::MetricType type)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  mutable Mutex mutex_;
  std::map<std::string, Family> families_ ABSL_GUARDED_BY(mutex_);
  mutable Mutex collectors_mutex_;
  std::list<Collector> collectors_ ABSL_GUARDED_BY(collectors_mutex_);
};

// For collectors: MakeFamily() returns an empty family, and AddSample() adds a series to a counter
// or gauge family.
prometheus::MetricFamily MakeFamily(std::string name, std::string help,
                                    prometheus::MetricType type);
void AddSample(prometheus::MetricFamily& family, double value, const Labels& labels = {});
// Appends a family that consists of one gauge without labels.
void AddGauge(std::vector<prometheus::MetricFamily>& families, std::string name, std::string help,
              double value);

}  // namespace subgate::metrics
