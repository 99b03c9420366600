#include "server/backends/embedded/rows.h"

#include "absl/strings/escaping.h"
#include "server/backends/embedded/block.h"
#include "wire/text.h"

namespace subgate::embedded {
namespace {

constexpr uint64_t kHasKeyHashFlag = 1;
constexpr uint64_t kHasRetryStateFlag = 2;
constexpr int kFlagBitCount = 2;
constexpr uint64_t kIsolatedMarker = 0xffff;

void AppendBigEndian(std::string& key, uint64_t number, int byte_count) {
  for (int i = byte_count - 1; i >= 0; --i) key.push_back(static_cast<char>(number >> (8 * i)));
}

// The redelivery time in Unix nanoseconds. Its lowest 16 bits are all set if and only if the
// message is isolated. Release 0.1.0 stored every bit of the time, so the marker must be improbable
// there.
uint64_t EncodeRedeliveryField(const MessageMetadata& message) {
  const auto nanoseconds = static_cast<uint64_t>(absl::ToUnixNanos(message.redelivery_time));
  if (message.isolated) return nanoseconds | kIsolatedMarker;
  const bool resembles_marker = (nanoseconds & kIsolatedMarker) == kIsolatedMarker;
  return resembles_marker ? nanoseconds + 1 : nanoseconds;
}

void DecodeRedeliveryField(uint64_t field, MessageMetadata& message) {
  message.isolated = (field & kIsolatedMarker) == kIsolatedMarker;
  const uint64_t nanoseconds = message.isolated ? field & ~kIsolatedMarker : field;
  message.redelivery_time = absl::FromUnixNanos(static_cast<int64_t>(nanoseconds));
}

}  // namespace

std::string EncodeRowKey(RowKind kind, uint32_t owner, uint64_t number) {
  std::string key(1, static_cast<char>(kind));
  AppendBigEndian(key, owner, sizeof owner);
  AppendBigEndian(key, number, sizeof number);
  return key;
}

std::string EncodeNumberKey(uint64_t number) {
  std::string key;
  AppendBigEndian(key, number, sizeof number);
  return key;
}

uint64_t DecodeKeyNumber(std::string_view key) {
  uint64_t number = 0;
  for (const char byte : key) number = number << 8 | static_cast<uint8_t>(byte);
  return number;
}

absl::Status MakeBadRowError(const Database& database, std::string_view key) {
  return database.MakeDamageError("the row " + absl::BytesToHexString(wire::ToAbsl(key)) +
                                  " is missing or malformed");
}

//   row     = publish_time, message count, message...
//   message = skipped indexes << 2 | flags, size, [key_hash], [failures, redelivery_time]
void Coding<BacklogRow>::Fields(const BacklogRow& row, Encoder& encoder) {
  encoder(row.publish_time, row.messages.size());
  uint64_t next_index = 0;
  for (const MessageMetadata& message : row.messages) {
    const bool has_key_hash = message.key_hash != 0;
    const bool has_retry_state =
        message.failures > 0 || message.redelivery_time != absl::UnixEpoch() || message.isolated;
    const uint64_t flags =
        (has_key_hash ? kHasKeyHashFlag : 0) | (has_retry_state ? kHasRetryStateFlag : 0);
    encoder((message.index - next_index) << kFlagBitCount | flags, message.size);
    if (has_key_hash) encoder(message.key_hash);
    if (has_retry_state) encoder(message.failures, EncodeRedeliveryField(message));
    next_index = message.index + 1;
  }
}

void Coding<BacklogRow>::Fields(BacklogRow& row, Decoder& decoder) {
  decoder(row.publish_time);
  row.messages.assign(decoder.ReadCount(), {});
  uint64_t next_index = 0;
  for (MessageMetadata& message : row.messages) {
    const uint64_t header = decoder.ReadNumber();
    const uint64_t index = next_index + (header >> kFlagBitCount);
    if (index >= kMaxBlockMessages) decoder.MarkMalformed();
    message.index = static_cast<uint32_t>(index);
    decoder(message.size);
    if ((header & kHasKeyHashFlag) != 0) decoder(message.key_hash);
    if ((header & kHasRetryStateFlag) != 0) {
      decoder(message.failures);
      DecodeRedeliveryField(decoder.ReadNumber(), message);
    }
    next_index = index + 1;
  }
}

}  // namespace subgate::embedded
