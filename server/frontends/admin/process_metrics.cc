#include "server/frontends/admin/process_metrics.h"

#include <sys/resource.h>
#include <unistd.h>

#include <ctime>
#include <filesystem>
#include <fstream>
#include <iterator>

#include "absl/time/clock.h"

namespace subgate {
namespace {

using prometheus::MetricType;

// Returns 0 if `directory` cannot be read, for example because no descriptor is free.
double CountDirectoryEntries(const char* directory) {
  std::error_code error;
  return static_cast<double>(
      std::distance(std::filesystem::directory_iterator(directory, error), {}));
}

void CollectProcessMetrics(absl::Time start_time, std::vector<prometheus::MetricFamily>& families) {
  const auto add_family = [&](const char* name, const char* help, double value,
                              MetricType type = MetricType::Gauge) {
    metrics::AddSample(families.emplace_back(metrics::MakeFamily(name, help, type)), value);
  };

  add_family("process_start_time_seconds", "When the process started, since the Unix epoch.",
             absl::ToDoubleSeconds(start_time - absl::UnixEpoch()));

  timespec cpu = {};
  clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &cpu);
  add_family("process_cpu_seconds_total", "User and system CPU time.",
             absl::ToDoubleSeconds(absl::DurationFromTimespec(cpu)), MetricType::Counter);

  double mapped_pages = 0;
  double resident_pages = 0;
  if (std::ifstream("/proc/self/statm") >> mapped_pages >> resident_pages) {
    add_family("process_virtual_memory_bytes", "Virtual memory size.",
               mapped_pages * getpagesize());
    add_family("process_resident_memory_bytes", "Resident memory size.",
               resident_pages * getpagesize());
  }
  if (const double threads = CountDirectoryEntries("/proc/self/task"); threads > 0) {
    add_family("process_threads", "Threads in the process.", threads);
  }
  if (const double descriptors = CountDirectoryEntries("/proc/self/fd"); descriptors > 0) {
    // Excludes the descriptor of the directory listing itself.
    add_family("process_open_fds", "Open file descriptors.", descriptors - 1);
  }
  if (rlimit files = {}; getrlimit(RLIMIT_NOFILE, &files) == 0) {
    add_family("process_max_fds", "The limit of open file descriptors.",
               static_cast<double>(files.rlim_cur));
  }
}

}  // namespace

ScopedHandle AddProcessMetrics(metrics::Registry& registry) {
  return registry.AddCollector(
      [start_time = absl::Now()](auto& families) { CollectProcessMetrics(start_time, families); });
}

}  // namespace subgate
