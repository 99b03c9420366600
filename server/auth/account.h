// The current permissions and resource usage of one identity. All credentials of the identity share
// its account, which persists across reloads of the settings.
#pragma once

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <memory>
#include <utility>

#include "server/auth/permissions.h"
#include "server/util/mutex.h"

namespace subgate {

// Counts the units of a resource that are in use. Thread-safe.
class UsageCounter {
 public:
  // Adds `amount` and returns true, unless the total would exceed `limit`.
  bool TryAcquire(int64_t amount, int64_t limit) {
    const int64_t previous = used_.fetch_add(amount, std::memory_order_relaxed);
    if (previous + amount <= limit) return true;
    Release(amount);
    return false;
  }
  void Release(int64_t amount) { used_.fetch_sub(amount, std::memory_order_relaxed); }

 private:
  std::atomic<int64_t> used_ = 0;
};

// Thread-safe.
class Account {
 public:
  std::shared_ptr<const Permissions> permissions() const {
    const Lock lock(mutex_);
    return permissions_;
  }
  void set_permissions(std::shared_ptr<const Permissions> permissions) {
    const Lock lock(mutex_);
    permissions_ = std::move(permissions);
  }

  // Charges `message_count` to a token bucket that holds one second of `max_publish_rate`. Returns
  // LIMIT_REACHED only if the bucket is empty, so a batch larger than the bucket can still pass.
  absl::Status ConsumePublishQuota(size_t message_count, absl::Time now) {
    const Lock lock(mutex_);
    const int64_t rate = permissions_->identity().max_publish_rate;
    if (bucket_empty_time_ >= now) return permissions_->MakeLimitError("max_publish_rate", rate);
    const absl::Duration cost =
        absl::Nanoseconds(static_cast<int64_t>(message_count) * 1'000'000'000 / rate);
    bucket_empty_time_ = std::max(bucket_empty_time_, now - absl::Seconds(1)) + cost;
    return absl::OkStatus();
  }

  UsageCounter& subscriptions() { return subscriptions_; }
  UsageCounter& pending_requests() { return pending_requests_; }

 private:
  UsageCounter subscriptions_;
  UsageCounter pending_requests_;

  mutable Mutex mutex_;
  std::shared_ptr<const Permissions> permissions_ ABSL_GUARDED_BY(mutex_);
  // The token bucket is empty until this time, and full one second after it.
  absl::Time bucket_empty_time_ ABSL_GUARDED_BY(mutex_) = absl::InfinitePast();
};

}  // namespace subgate
