#include "server/frontends/grpc/thread_scaler.h"

#include <gtest/gtest.h>

#include <future>

namespace subgate {
namespace {

TEST(ThreadScaler, ScalesUpOnlyUnderFullLoadAndUpToMaxCount) {
  ThreadScaler scaler(3);
  scaler.ReportLoad(0, 0.8);
  EXPECT_EQ(scaler.active_count(), 1);
  for (int i = 0; i < 5; ++i) scaler.ReportLoad(0, 1.0);
  EXPECT_EQ(scaler.active_count(), 3);
}

TEST(ThreadScaler, ScalesDownFromTheLastThreadAndKeepsTheFirst) {
  ThreadScaler scaler(3);
  scaler.ReportLoad(0, 1.0);
  scaler.ReportLoad(1, 1.0);
  scaler.ReportLoad(1, 0.0);
  scaler.ReportLoad(2, 0.8);
  EXPECT_EQ(scaler.active_count(), 3);
  for (const int thread_index : {2, 1, 0}) scaler.ReportLoad(thread_index, 0.0);
  EXPECT_EQ(scaler.active_count(), 1);
}

TEST(ThreadScaler, ThreadWaitsUntilActivationOrShutdown) {
  ThreadScaler scaler(3);
  auto second = std::async(std::launch::async, [&] { return scaler.WaitUntilActive(1); });
  auto third = std::async(std::launch::async, [&] { return scaler.WaitUntilActive(2); });
  scaler.ReportLoad(0, 1.0);
  EXPECT_TRUE(second.get());
  scaler.Shutdown();
  EXPECT_FALSE(third.get());
  EXPECT_TRUE(scaler.WaitUntilActive(0)) << "thread 0 must drain the completion queue";
}

}  // namespace
}  // namespace subgate
