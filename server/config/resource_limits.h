// The memory and CPUs available to the process: the machine's, or its cgroup's limits (v1 or v2).
#pragma once

#include <cstdint>
#include <optional>
#include <string>

namespace subgate {

struct CgroupLimits {
  std::optional<int64_t> memory_bytes;
  std::optional<double> cpus;
};

// Returns the lowest limits of the process's cgroup and its ancestors. `root` contains proc/ and
// sys/.
CgroupLimits ReadCgroupLimits(const std::string& root = "/");

int64_t GetUsableMemoryBytes();
// A fractional CPU quota is rounded up.
int GetUsableCpuCount();

}  // namespace subgate
