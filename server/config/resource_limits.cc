#include "server/config/resource_limits.h"

#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <cmath>
#include <filesystem>
#include <fstream>
#include <thread>
#include <vector>

#include "absl/strings/str_split.h"

namespace subgate {
namespace {

namespace fs = std::filesystem;

// Returns the number at the start of `file`, or 0. An unlimited cgroup has `max`, -1 or a huge
// number.
int64_t ReadNumber(const fs::path& file) {
  int64_t number = 0;
  std::ifstream(file) >> number;
  return number;
}

template <typename Number>
void LowerLimit(std::optional<Number>& limit, Number other) {
  if (other > 0) limit = std::min(limit.value_or(other), other);
}

void LowerCpuLimit(CgroupLimits& limits, int64_t quota, int64_t period) {
  if (period > 0) LowerLimit(limits.cpus, static_cast<double>(quota) / static_cast<double>(period));
}

// A directory has the files of one version and of its own controllers only.
void ReadCgroupDirectory(const fs::path& directory, CgroupLimits& limits) {
  LowerLimit(limits.memory_bytes, ReadNumber(directory / "memory.max"));
  int64_t quota = 0;
  int64_t period = 0;
  std::ifstream(directory / "cpu.max") >> quota >> period;
  LowerCpuLimit(limits, quota, period);

  LowerLimit(limits.memory_bytes, ReadNumber(directory / "memory.limit_in_bytes"));
  LowerCpuLimit(limits, ReadNumber(directory / "cpu.cfs_quota_us"),
                ReadNumber(directory / "cpu.cfs_period_us"));
}

}  // namespace

CgroupLimits ReadCgroupLimits(const std::string& root) {
  CgroupLimits limits;
  std::ifstream memberships(fs::path(root) / "proc/self/cgroup");
  // Each line is ID:CONTROLLERS:PATH, with no controllers in version 2.
  for (std::string line; std::getline(memberships, line);) {
    const std::vector<std::string> parts = absl::StrSplit(line, absl::MaxSplits(':', 2));
    if (parts.size() != 3) continue;
    // A container may have its own cgroup mounted at the root, in which case PATH does not exist.
    fs::path directory = fs::path(root) / "sys/fs/cgroup" / parts[1];
    ReadCgroupDirectory(directory, limits);
    for (const fs::path& component : fs::path(parts[2]).relative_path()) {
      directory /= component;
      ReadCgroupDirectory(directory, limits);
    }
  }
  return limits;
}

int64_t GetUsableMemoryBytes() {
  const int64_t installed = int64_t{sysconf(_SC_PHYS_PAGES)} * getpagesize();
  return std::min(installed, ReadCgroupLimits().memory_bytes.value_or(installed));
}

int GetUsableCpuCount() {
  cpu_set_t allowed;
  const double cpus = sched_getaffinity(0, sizeof allowed, &allowed) == 0
                          ? CPU_COUNT(&allowed)
                          : std::max(1U, std::thread::hardware_concurrency());
  return static_cast<int>(std::ceil(std::min(cpus, ReadCgroupLimits().cpus.value_or(cpus))));
}

}  // namespace subgate
