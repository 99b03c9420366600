#include "server/frontends/grpc/busy_poll_policy.h"

#include <gtest/gtest.h>

namespace subgate {
namespace {

int CountPolls(BusyPollPolicy& policy, int iteration_count, bool event_arrives) {
  int poll_count = 0;
  for (int i = 0; i < iteration_count; ++i) {
    if (!policy.ShouldPoll()) continue;
    ++poll_count;
    policy.Observe(event_arrives);
  }
  return poll_count;
}

TEST(BusyPollPolicy, BacksOffForSlowPeerAndRecoversForFastPeer) {
  BusyPollPolicy policy;
  EXPECT_LT(CountPolls(policy, 10'000, false), 100);
  EXPECT_GT(CountPolls(policy, 1'000, true), 850);
  EXPECT_EQ(CountPolls(policy, 1'000, true), 1'000);
}

}  // namespace
}  // namespace subgate
