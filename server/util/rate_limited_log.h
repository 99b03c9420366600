// Logging for events that clients or peers can cause at any rate.
#pragma once

#include <atomic>
#include <chrono>
#include <cstdint>
#include <optional>

#include "absl/time/time.h"
#include "server/util/log.h"

namespace subgate {

// Writes at most `lines_per_interval` lines per `interval`. The next line reports how many were
// suppressed. Use one instance for each kind of event. Thread-safe.
class RateLimitedLog {
 public:
  explicit RateLimitedLog(absl::Duration interval = absl::Seconds(10), int lines_per_interval = 1)
      : interval_(absl::ToChronoNanoseconds(interval)), lines_per_interval_(lines_per_interval) {}

  template <typename... Parts>
  void Write(LogLevel level, const Parts&... parts) {
    const std::optional<int64_t> suppressed_count = TryAcquire();
    if (suppressed_count) WriteWithCount(level, absl::StrCat(parts...), *suppressed_count);
  }

 private:
  using TimePoint = std::chrono::steady_clock::time_point;

  // Returns the number of lines suppressed since the last one, or nullopt to suppress this line.
  std::optional<int64_t> TryAcquire();
  static void WriteWithCount(LogLevel level, std::string line, int64_t suppressed_count);

  const std::chrono::nanoseconds interval_;
  const int lines_per_interval_;
  std::atomic<TimePoint> interval_end_ = TimePoint::min();
  std::atomic<int64_t> remaining_lines_ = 0;  // In the current interval. It may be negative.
  std::atomic<int64_t> suppressed_count_ = 0;
};

}  // namespace subgate
