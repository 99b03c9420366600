#include "server/frontends/admin/activity_sampler.h"

#include <cmath>
#include <utility>

#include "server/broker/proto_conversion.h"

namespace subgate {
namespace {

constexpr size_t kMaxSamples = 120;

// Interpolates linearly within a bucket. `buckets` must have at least one event.
double EstimateQuantile(const std::vector<metrics::Bucket>& buckets, double quantile) {
  const double rank = quantile * static_cast<double>(buckets.back().cumulative_count);
  metrics::Bucket previous_bucket;
  for (const metrics::Bucket& bucket : buckets) {
    if (std::isinf(bucket.upper_bound)) break;
    if (static_cast<double>(bucket.cumulative_count) >= rank) {
      return std::lerp(
          previous_bucket.upper_bound, bucket.upper_bound,
          (rank - static_cast<double>(previous_bucket.cumulative_count)) /
              static_cast<double>(bucket.cumulative_count - previous_bucket.cumulative_count));
    }
    previous_bucket = bucket;
  }
  return previous_bucket.upper_bound;
}

bool HasEvents(const std::vector<metrics::Bucket>& buckets) {
  return !buckets.empty() && buckets.back().cumulative_count > 0;
}

}  // namespace

std::shared_ptr<ActivitySampler> ActivitySampler::Start(const Environment& environment) {
  auto sampler = std::make_shared<ActivitySampler>(environment);
  sampler->RecordSample();
  return sampler;
}

double ActivitySampler::ComputeRate(const std::string& counter_name, double seconds) {
  const int64_t count = environment_.metrics.Sum(counter_name);
  const int64_t previous = std::exchange(last_counts_[counter_name], count);
  return static_cast<double>(count - previous) / seconds;
}

std::vector<metrics::Bucket> ActivitySampler::GetBucketDeltas(const std::string& histogram_name) {
  std::vector<metrics::Bucket> deltas = environment_.metrics.Buckets(histogram_name);
  const std::vector<metrics::Bucket> previous =
      std::exchange(last_buckets_[histogram_name], deltas);
  for (size_t i = 0; i < previous.size(); ++i) {
    deltas[i].cumulative_count -= previous[i].cumulative_count;
  }
  return deltas;
}

void ActivitySampler::RecordSample() {
  const absl::Time now = environment_.clock.Now();
  const double seconds = absl::ToDoubleSeconds(now - last_sample_time_);
  last_sample_time_ = now;
  v1::ActivitySample sample;
  SetTime(environment_.clock.WallTime() - absl::UnixEpoch(), sample.mutable_time());
  sample.set_received_per_second(ComputeRate("subgate_received_messages_total", seconds));
  sample.set_sent_per_second(ComputeRate("subgate_sent_messages_total", seconds));
  sample.set_dropped_per_second(ComputeRate("subgate_dropped_messages_total", seconds));
  sample.set_errors_per_second(ComputeRate("subgate_errors_total", seconds));
  if (const auto requests = GetBucketDeltas("subgate_request_duration_seconds");
      HasEvents(requests)) {
    sample.set_request_p50_seconds(EstimateQuantile(requests, 0.5));
    sample.set_request_p99_seconds(EstimateQuantile(requests, 0.99));
  }
  if (const auto commits = GetBucketDeltas("subgate_store_commit_seconds"); HasEvents(commits)) {
    sample.set_commit_p99_seconds(EstimateQuantile(commits, 0.99));
  }
  {
    const Lock lock(mutex_);
    samples_.push_back(std::move(sample));
    if (samples_.size() > kMaxSamples) samples_.pop_front();
  }
  environment_.clock.After(absl::Seconds(1), [weak_self = weak_from_this()] {
    if (const std::shared_ptr<ActivitySampler> self = weak_self.lock()) self->RecordSample();
  });
}

void ActivitySampler::AddSamples(v1::GetStatusResponse& status) const {
  const Lock lock(mutex_);
  status.mutable_activity()->Add(samples_.begin(), samples_.end());
}

}  // namespace subgate
