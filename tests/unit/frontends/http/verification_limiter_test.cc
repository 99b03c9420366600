#include "server/frontends/http/verification_limiter.h"

#include <gtest/gtest.h>

namespace subgate::websub {
namespace {

TEST(VerificationLimiterTest, LimitsOnlyHostsThatFail) {
  VerificationLimiter limiter(4);
  absl::Time now = absl::UnixEpoch();
  for (int i = 0; i < 100; ++i) {
    ASSERT_TRUE(limiter.TryAcquire("confirming", now));
    limiter.Release("confirming", /*verified=*/true, now);
  }
  for (int i = 0; i < 2; ++i) {
    ASSERT_TRUE(limiter.TryAcquire("failing", now));
    limiter.Release("failing", /*verified=*/false, now);
  }
  EXPECT_FALSE(limiter.TryAcquire("failing", now));
  now += absl::Seconds(1) / VerificationLimiter::kFailuresPerSecond;
  EXPECT_TRUE(limiter.TryAcquire("failing", now));
  EXPECT_FALSE(limiter.TryAcquire("failing", now));

  for (const char* host : {"a", "b", "c"}) EXPECT_TRUE(limiter.TryAcquire(host, now));
  EXPECT_FALSE(limiter.TryAcquire("d", now));
}

}  // namespace
}  // namespace subgate::websub
