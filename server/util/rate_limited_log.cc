#include "server/util/rate_limited_log.h"

namespace subgate {

std::optional<int64_t> RateLimitedLog::TryAcquire() {
  const TimePoint now = std::chrono::steady_clock::now();
  TimePoint interval_end = interval_end_.load();
  if (now >= interval_end && interval_end_.compare_exchange_strong(interval_end, now + interval_)) {
    remaining_lines_ = lines_per_interval_ - 1;
  } else if (remaining_lines_.fetch_sub(1) <= 0) {
    ++suppressed_count_;
    return std::nullopt;
  }
  return suppressed_count_.exchange(0);
}

void RateLimitedLog::WriteWithCount(LogLevel level, std::string line, int64_t suppressed_count) {
  if (suppressed_count > 0) {
    absl::StrAppend(&line, " (", suppressed_count, " similar lines suppressed)");
  }
  WriteLog(level, line);
}

}  // namespace subgate
