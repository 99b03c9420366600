// The encoding of index rows.
#include "server/backends/embedded/rows.h"

#include <gtest/gtest.h>

namespace subgate::embedded {
namespace {

TEST(BacklogRowTest, OddRedeliveryTimeIsNotReadAsIsolated) {
  for (const bool isolated : {false, true}) {
    const absl::Time time = absl::FromUnixNanos(1'800'000'000'123'456'789);
    BacklogRow row;
    durable::MessageMetadata& message = row.messages.emplace_back();
    message.failures = 1;
    message.redelivery_time = time;
    message.isolated = isolated;
    BacklogRow decoded;
    const std::string encoded = EncodeRow(row);
    Decoder decoder(encoded);
    Coding<BacklogRow>::Fields(decoded, decoder);
    EXPECT_EQ(decoded.messages.at(0).isolated, isolated);
    // Release 0.1.0 stored every bit of the time, so only the marker may change it.
    const absl::Duration max_error = isolated ? absl::Microseconds(66) : absl::ZeroDuration();
    EXPECT_LE(absl::AbsDuration(decoded.messages.at(0).redelivery_time - time), max_error);
  }
}

}  // namespace
}  // namespace subgate::embedded
