#include "tests/benchmarks/driver/measure.h"

#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <ctime>
#include <fstream>
#include <iostream>
#include <thread>

#include "absl/strings/str_cat.h"
#include "tests/benchmarks/driver/connection.h"

namespace subgate::bench {
namespace {

constexpr Seconds kStallTimeout(10);

// Counts all threads, in user and kernel mode. Process 0 is this one.
Seconds GetCpuTime(int pid) {
  clockid_t clock = 0;
  timespec time = {};
  if (clock_getcpuclockid(pid, &clock) != 0 || clock_gettime(clock, &time) != 0) {
    Fail(absl::StrCat("cannot read the CPU time of process ", pid));
  }
  return std::chrono::seconds(time.tv_sec) + std::chrono::nanoseconds(time.tv_nsec);
}

}  // namespace

void Fail(std::string_view reason) {
  std::cerr << reason << '\n';
  std::_Exit(1);
}

uint64_t WaitForCount(const std::function<uint64_t()>& count, uint64_t target) {
  uint64_t last_count = count();
  for (auto last_change_time = Clock::now(); last_count < target;) {
    std::this_thread::sleep_for(std::chrono::microseconds(250));
    if (const uint64_t current_count = count(); current_count != last_count) {
      last_count = current_count;
      last_change_time = Clock::now();
    } else if (Clock::now() - last_change_time > kStallTimeout) {
      Fail(absl::StrCat("messages are missing: received ", last_count, " of ", target));
    }
  }
  return last_count;
}

Stopwatch::Stopwatch(int server_pid)
    : server_pid_(server_pid), server_cpu_(GetCpuTime(server_pid)), client_cpu_(GetCpuTime(0)) {}

Metrics Stopwatch::Stop(uint64_t count) const {
  const auto message_count = static_cast<double>(count);
  return {{"rate", message_count / Seconds(Clock::now() - start_).count()},
          {"server_cpu_ns", (GetCpuTime(server_pid_) - server_cpu_).count() * 1e9 / message_count},
          {"client_cpu_ns", (GetCpuTime(0) - client_cpu_).count() * 1e9 / message_count}};
}

Metrics ComputePercentiles(std::vector<int64_t> nanos) {
  std::ranges::sort(nanos);
  const auto get_percentile_micros = [&](size_t percent) {
    const size_t rank = (nanos.size() * percent + 99) / 100;
    return static_cast<double>(nanos[rank - 1]) / 1e3;
  };
  return {{"p50_us", get_percentile_micros(50)},
          {"p99_us", get_percentile_micros(99)},
          {"max_us", get_percentile_micros(100)}};
}

double GetResidentBytes(int pid) {
  double mapped_pages = 0;
  double resident_pages = 0;
  if (!(std::ifstream(absl::StrCat("/proc/", pid, "/statm")) >> mapped_pages >> resident_pages)) {
    Fail(absl::StrCat("cannot read the memory use of process ", pid));
  }
  return resident_pages * static_cast<double>(sysconf(_SC_PAGESIZE));
}

}  // namespace subgate::bench
