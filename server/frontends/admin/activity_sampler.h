// Derives rates and latency quantiles from the metrics once per second, and keeps the last two
// minutes of them.
#pragma once

#include <deque>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "server/broker/broker.h"
#include "subgate/v1/admin.pb.h"

namespace subgate {

// Thread-safe.
class ActivitySampler : public std::enable_shared_from_this<ActivitySampler> {
 public:
  static std::shared_ptr<ActivitySampler> Start(const Environment& environment);
  explicit ActivitySampler(const Environment& environment) : environment_(environment) {}

  // Appends the samples to `status`, oldest first.
  void AddSamples(v1::GetStatusResponse& status) const;

 private:
  void RecordSample();
  double ComputeRate(const std::string& counter_name, double seconds);
  // Returns the histogram's buckets, counting only the events since the previous sample.
  std::vector<metrics::Bucket> GetBucketDeltas(const std::string& histogram_name);

  const Environment environment_;
  // Only RecordSample() uses these three.
  absl::Time last_sample_time_ = absl::InfinitePast();
  std::map<std::string, int64_t> last_counts_;
  std::map<std::string, std::vector<metrics::Bucket>> last_buckets_;

  mutable Mutex mutex_;
  std::deque<v1::ActivitySample> samples_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace subgate
