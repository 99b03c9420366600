#include "server/frontends/http/records.h"

#include <gmock/gmock.h>

#include <string>

namespace subgate::websub {
namespace {

TEST(CallbackRecordTest, DecodesRecordsOfOtherVersions) {
  const CallbackRecord record = CallbackRecord::Decode(
      "url=http%3A%2F%2Fa%2F&pattern=a.%3E&secret=%00s&header=A%3A%20b&header=C%3A&later=1");
  const CallbackRecord reencoded = CallbackRecord::Decode(record.Encode());
  EXPECT_EQ(record.ComputeId(), reencoded.ComputeId());
  EXPECT_EQ(record.url + record.pattern + record.secret, std::string("http://a/a.>\0s", 14));
  EXPECT_THAT(record.headers, testing::ElementsAre("A: b", "C:"));
  EXPECT_EQ(record.concurrency, 1);
  EXPECT_EQ(reencoded.expiry, absl::InfiniteFuture());
  EXPECT_EQ(reencoded.request_time, absl::InfinitePast());
  EXPECT_EQ(reencoded.previous_secret, "");
}

// A conditional deletion compares the stored time with the one in memory.
TEST(CallbackRecordTest, PreservesRequestTimeExactly) {
  const CallbackRecord record = {.request_time = absl::FromUnixNanos(1'700'000'000'123'456'789)};
  EXPECT_EQ(CallbackRecord::Decode(record.Encode()).request_time, record.request_time);
}

}  // namespace
}  // namespace subgate::websub
