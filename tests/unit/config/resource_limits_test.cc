#include "server/config/resource_limits.h"

#include <cstdlib>
#include <filesystem>
#include <fstream>

#include "gtest/gtest.h"

namespace subgate {
namespace {

class CgroupTest : public testing::Test {
 protected:
  void SetUp() override { ASSERT_NE(mkdtemp(root_.data()), nullptr); }
  void TearDown() override { std::filesystem::remove_all(root_); }

  void WriteFile(const std::string& path, const std::string& line) {
    const std::filesystem::path file = root_ + path;
    std::filesystem::create_directories(file.parent_path());
    std::ofstream(file) << line << '\n';
  }

  std::string root_ = testing::TempDir() + "subgate-cgroup-XXXXXX";
};

TEST_F(CgroupTest, Version2UsesLowestLimitOnPath) {
  WriteFile("/proc/self/cgroup", "0::/pods/pod:7/app");
  WriteFile("/sys/fs/cgroup/pods/memory.max", "4096");
  WriteFile("/sys/fs/cgroup/pods/cpu.max", "400000 100000");
  WriteFile("/sys/fs/cgroup/pods/pod:7/memory.max", "8192");
  WriteFile("/sys/fs/cgroup/pods/pod:7/cpu.max", "150000 100000");
  WriteFile("/sys/fs/cgroup/pods/pod:7/app/memory.max", "max");
  WriteFile("/sys/fs/cgroup/pods/pod:7/app/cpu.max", "max 100000");
  WriteFile("/sys/fs/cgroup/pods/other/memory.max", "1");
  EXPECT_EQ(ReadCgroupLimits(root_).memory_bytes, 4096);
  EXPECT_EQ(ReadCgroupLimits(root_).cpus, 1.5);
}

TEST_F(CgroupTest, Version1ReadsContainerCgroupAtRoot) {
  WriteFile("/proc/self/cgroup",
            "4:memory:/docker/abc\n2:cpu,cpuacct:/docker/abc\n1:name=systemd:/");
  WriteFile("/sys/fs/cgroup/memory/memory.limit_in_bytes", "536870912");
  WriteFile("/sys/fs/cgroup/cpu,cpuacct/cpu.cfs_quota_us", "25000");
  WriteFile("/sys/fs/cgroup/cpu,cpuacct/cpu.cfs_period_us", "100000");
  EXPECT_EQ(ReadCgroupLimits(root_).memory_bytes, 536870912);
  EXPECT_EQ(ReadCgroupLimits(root_).cpus, 0.25);
}

TEST_F(CgroupTest, UnlimitedCgroupHasNoLimits) {
  WriteFile("/proc/self/cgroup", "1:cpu:/\n0::/");
  WriteFile("/sys/fs/cgroup/memory.max", "max");
  WriteFile("/sys/fs/cgroup/cpu/cpu.cfs_quota_us", "-1");
  WriteFile("/sys/fs/cgroup/cpu/cpu.cfs_period_us", "100000");
  EXPECT_EQ(ReadCgroupLimits(root_).memory_bytes, std::nullopt);
  EXPECT_EQ(ReadCgroupLimits(root_).cpus, std::nullopt);
}

}  // namespace
}  // namespace subgate
