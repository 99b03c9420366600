// Clocks, waiting, and the computation of metrics.
#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <map>
#include <string>
#include <vector>

namespace subgate::bench {

using Clock = std::chrono::steady_clock;
using Seconds = std::chrono::duration<double>;
using Metrics = std::map<std::string, double>;

inline int64_t GetNowNanos() {
  return std::chrono::nanoseconds(Clock::now().time_since_epoch()).count();
}

// Polls until `count` reaches `target`, and returns it. Fails if it does not change for 10 s.
uint64_t WaitForCount(const std::function<uint64_t()>& count, uint64_t target);

// Measures from its construction.
class Stopwatch {
 public:
  explicit Stopwatch(int server_pid);

  // Returns `rate` per second, and `server_cpu_ns` and `client_cpu_ns` for each of `count`
  // messages.
  Metrics Stop(uint64_t count) const;

 private:
  const int server_pid_;
  const Seconds server_cpu_;
  const Seconds client_cpu_;
  const Clock::time_point start_ = Clock::now();
};

// Returns `p50_us`, `p99_us` and `max_us`. `nanos` must not be empty.
Metrics ComputePercentiles(std::vector<int64_t> nanos);

double GetResidentBytes(int pid);

}  // namespace subgate::bench
