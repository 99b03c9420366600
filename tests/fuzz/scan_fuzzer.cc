// The wire scan against the generated parser, and the reader that clients use on responses.
#include <algorithm>

#include "tests/fuzz/entry.h"
#include "tests/support/scan_checks.h"

namespace subgate {
namespace {

// Small enough that inputs can exceed them.
constexpr Limits kLimits = {
    .max_message_bytes = 1500, .max_batch_bytes = 3000, .max_batch_messages = 20};

bool IsClearlyValid(const v1::PublishRequest& request, size_t size) {
  // Re-encoding can make a message slightly larger.
  return size < kMaxAttributeBytes / 2 &&
         static_cast<size_t>(request.messages_size()) <= kLimits.max_batch_messages &&
         std::ranges::all_of(request.messages(), HasValidSubjects);
}

void CheckScan(std::string_view input, MemoryBudget& budget) {
  std::string other_fields;
  const absl::StatusOr<Batch> batch =
      Batch::Scan(Bytes::Copy(input, budget), kLimits, budget, other_fields);
  v1::PublishRequest sent;
  const bool parses = sent.ParseFromString(std::string(input));
  if (!batch.ok()) {
    if (!parses || !IsClearlyValid(sent, input.size())) return;
    // The scan may reject unusual encodings, such as groups, but never the canonical one.
    sent.DiscardUnknownFields();
    ASSERT_TRUE(
        Batch::Scan(Bytes::Copy(sent.SerializeAsString(), budget), kLimits, budget, other_fields)
            .ok());
    return;
  }
  // The frontend passes the other fields to the generated parser.
  if (!v1::PublishRequest().ParseFromString(other_fields)) return;
  ASSERT_TRUE(parses);
  ExpectSameMessages(*batch, sent);
  ExpectSameMessages(Batch::FromValidatedRecords(batch->bytes()), sent);
  ExpectSameMessages(batch->Filter([](size_t) { return true; }, budget), sent);
}

void ReadAllFields(const wire::MessageView& message) {
  const std::string_view whole = message.encoded();
  std::vector<std::string_view> parts = {message.subject(), message.data(),   message.reply_to(),
                                         message.id(),      message.ack_id(), message.key()};
  for (const auto& [name, value] : message.headers()) {
    ASSERT_EQ(message.header(name), value);
    parts.push_back(value);
  }
  for (const std::string_view part : parts) {
    ASSERT_TRUE(part.empty() || (part.begin() >= whole.begin() && part.end() <= whole.end()));
  }
  ASSERT_TRUE(message.has(wire::kError) || message.error().ok());
  ASSERT_TRUE(message.has(wire::kExpireTime) || !message.expire_time());
}

}  // namespace

void Fuzz(std::string_view input) {
#if GOOGLE_PROTOBUF_VERSION < 4022000
  const google::protobuf::LogSilencer silence;
#endif
  MemoryBudget budget(SIZE_MAX);
  CheckScan(input, budget);
  ASSERT_EQ(budget.used(), 0U);
  wire::ForEachRecord(input, ReadAllFields);
}

}  // namespace subgate
