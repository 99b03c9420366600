// The wire scan, against the generated parser.
#include <gtest/gtest.h>

#include <random>

#include "server/broker/batch.h"
#include "subgate/v1/pubsub.pb.h"
#include "tests/support/scan_checks.h"
#include "wire/error.h"

namespace subgate {
namespace {

class Scan : public ::testing::Test {
 protected:
  absl::StatusOr<Batch> ScanRequest(const std::string& request) {
    other_fields_.clear();
    return Batch::Scan(Bytes::Copy(request, budget_), limits_, budget_, other_fields_);
  }
  size_t GetRandomIndex(size_t bound) { return random_() % bound; }

  std::string MakeRandomRequest() {
    v1::PublishRequest request;
    for (size_t count = 1 + GetRandomIndex(4); count > 0; --count) {
      v1::Message& message = *request.add_messages();
      message.set_subject(GetRandomIndex(2) == 0 ? "a.b" : "größe.x");
      message.set_data(std::string(GetRandomIndex(3) * GetRandomIndex(100), 'd'));
      for (size_t i = GetRandomIndex(3); i > 0; --i)
        (*message.mutable_headers())[std::to_string(i)] = "ü";
      if (GetRandomIndex(3) == 0) message.set_id("id");
      if (GetRandomIndex(3) == 0) message.set_key("ключ");
      if (GetRandomIndex(5) == 0) message.set_content_type("text/plain");
      if (GetRandomIndex(5) == 0) message.set_reply_to("answers");
      if (GetRandomIndex(5) == 0) message.mutable_error()->set_message("né");
      if (GetRandomIndex(9) == 0) message.set_ack_id("forged");
      if (GetRandomIndex(9) == 0) message.mutable_expire_time()->set_seconds(1);
      if (GetRandomIndex(9) == 0) message.set_sequence(7);
    }
    if (GetRandomIndex(2) == 0) request.set_require(v1::REQUIREMENT_RECEIVER);
    return request.SerializeAsString();
  }

  void Mutate(std::string& bytes) {
    const size_t index = GetRandomIndex(bytes.size());
    const auto byte = static_cast<char>(random_());
    switch (GetRandomIndex(5)) {
      case 0:
        bytes.insert(index, 1, byte);
        break;
      case 1:
        bytes.erase(index, GetRandomIndex(3));
        break;
      case 2:
        bytes[index] = static_cast<char>(bytes[index] ^ 1 << GetRandomIndex(8));
        break;
      case 3:
        bytes.insert(index, bytes.substr(GetRandomIndex(bytes.size()), GetRandomIndex(12)));
        break;
      default:
        bytes[index] = byte;
    }
  }

  std::mt19937 random_{7};
  MemoryBudget budget_{SIZE_MAX};
  Limits limits_;
  std::string other_fields_;
};

TEST_F(Scan, AgreesWithGeneratedParser) {
  int accepted = 0;
  int rejected = 0;
  for (int round = 0; round < 20'000; ++round) {
    std::string bytes = MakeRandomRequest();
    const size_t mutations = GetRandomIndex(3);
    for (size_t i = 0; i < mutations; ++i) Mutate(bytes);
    const absl::StatusOr<Batch> batch = ScanRequest(bytes);
    ASSERT_TRUE(batch.ok() || mutations > 0) << batch.status();
    v1::PublishRequest parsed;
    // The frontend passes the other fields to the generated parser.
    if (!batch.ok() || !parsed.ParseFromString(other_fields_)) {
      ++rejected;
      continue;
    }
    ++accepted;
    ASSERT_TRUE(parsed.ParseFromString(bytes)) << ::testing::PrintToString(bytes);
    ASSERT_NO_FATAL_FAILURE(ExpectSameMessages(*batch, parsed)) << ::testing::PrintToString(bytes);
  }
  EXPECT_GT(accepted, 8'000);
  EXPECT_GT(rejected, 5'000);
  EXPECT_EQ(budget_.used(), 0U);
}

TEST_F(Scan, DoesNotCopyCanonicalRequest) {
  std::string request;
  wire::AppendRecord({.subject = "a", .data = "1"}, request);
  const Bytes bytes = Bytes::Copy(request, budget_);
  EXPECT_EQ(Batch::Scan(bytes, limits_, budget_, other_fields_)->bytes().data(), bytes.data());
}

TEST_F(Scan, ErrorNamesInvalidMessageIndex) {
  std::string request;
  wire::AppendRecord({.subject = "a"}, request);
  wire::AppendRecord({.subject = "a b"}, request);
  const absl::Status status = ScanRequest(request).status();
  EXPECT_EQ(wire::ReasonOf(status), "INVALID_SUBJECT");
  EXPECT_TRUE(std::string(status.message()).starts_with("message 1: ")) << status;
}

TEST_F(Scan, EnforcesTheLimits) {
  limits_ = {.max_message_bytes = 100, .max_batch_bytes = 250, .max_batch_messages = 5};
  const auto reason = [&](size_t count, size_t size) {
    std::string request;
    for (size_t i = 0; i < count; ++i) {
      wire::AppendRecord({.subject = "a", .data = std::string(size, 'x')}, request);
    }
    return wire::ReasonOf(ScanRequest(request).status());
  };
  EXPECT_EQ(reason(2, 100), "");
  EXPECT_EQ(reason(5, 1), "");
  EXPECT_EQ(reason(1, 101), "MESSAGE_TOO_LARGE");
  EXPECT_EQ(reason(3, 100), "BATCH_TOO_LARGE");
  EXPECT_EQ(reason(6, 1), "BATCH_TOO_LARGE");
}

}  // namespace
}  // namespace subgate
