#include "server/broker/message_scanner.h"

#include "absl/strings/str_cat.h"
#include "subgate/v1/pubsub.pb.h"
#include "wire/error.h"
#include "wire/message.h"
#include "wire/subject.h"
#include "wire/text.h"

namespace subgate {
namespace {

using wire::BytesTag;
using wire::Reason;

// Reads a map entry or a ResponderError: at most a field 1 with `first_tag`, then a string as
// field 2.
bool ReadPair(std::string_view encoded, uint8_t first_tag, std::string_view& first,
              std::string_view& second) {
  wire::FieldReader reader(encoded);
  wire::Field field;
  bool found = reader.Next(field);
  if (found && field.tag == first_tag) {
    first = field.bytes;
    found = reader.Next(field);
  }
  if (found && field.tag == BytesTag(2)) {
    second = field.bytes;
    found = reader.Next(field);
  }
  return !found && reader.done();
}

// A fast validation of the usual header, which has a short ASCII name and value. Their tags and
// lengths are then single bytes in the ASCII range too.
bool IsPlainHeader(std::string_view entry) {
  if (entry.size() < 4 || entry[0] != BytesTag(1)) return false;
  const size_t value_at = 4 + static_cast<uint8_t>(entry[1]);
  return value_at <= entry.size() && entry[value_at - 2] == BytesTag(2) &&
         static_cast<uint8_t>(entry[value_at - 1]) == entry.size() - value_at &&
         wire::IsAscii(entry);
}

}  // namespace

MessageScanner::ScanResult MessageScanner::Scan(std::string_view message, MessageInfo& info) {
  std::string_view subject;
  size_t size = 0;
  uint32_t seen = 0;
  wire::FieldReader reader(message);
  const char* start = reader.position();
  for (wire::Field field; reader.Next(field); start = reader.position()) {
    // Uses the first byte instead of the decoded tag, so that a padded tag is non-canonical.
    const uint32_t tag = static_cast<uint8_t>(*start);
    const uint32_t bit = 1U << (tag >> 3);
    if ((seen & bit) != 0 && tag != BytesTag(wire::kHeaders)) return ScanResult::kNonCanonical;
    seen |= bit;
    if (tag == BytesTag(wire::kSubject)) {
      subject = field.bytes;
    } else if (tag == BytesTag(wire::kData)) {
      size += field.bytes.size();
    } else if (tag == BytesTag(wire::kHeaders) && IsPlainHeader(field.bytes)) {
      size += static_cast<size_t>(reader.position() - start);
    } else {
      const ScanResult result = ScanOptional(tag, field.bytes);
      if (result != ScanResult::kValid) return result;
      if (tag != BytesTag(wire::kReplyTo)) size += static_cast<size_t>(reader.position() - start);
    }
  }
  if (!reader.done()) return ScanResult::kNonCanonical;

  info.same_subject = !subject.empty() && subject == last_subject_;
  if (!info.same_subject) {
    if (absl::Status status = wire::CheckSubject(subject); !status.ok()) {
      return Reject(std::move(status));
    }
  }
  if (size > limits_.max_message_bytes) {
    return Reject(wire::Error(
        Reason::kMessageTooLarge,
        absl::StrCat("the message has ", size, " bytes, headers included, and the limit is ",
                     limits_.max_message_bytes, "; split it or raise --max-message-size")));
  }
  last_subject_ = subject;
  info.subject = subject;
  info.has_id = (seen >> wire::kId & 1) != 0;
  info.has_key = (seen >> wire::kKey & 1) != 0;
  info.has_reply_to = (seen >> wire::kReplyTo & 1) != 0;
  info.has_error = (seen >> wire::kError & 1) != 0;
  return ScanResult::kValid;
}

MessageScanner::ScanResult MessageScanner::ScanOptional(uint32_t tag, std::string_view bytes) {
  std::string_view first;
  std::string_view second;
  switch (tag) {
    case BytesTag(wire::kHeaders):
      if (!ReadPair(bytes, BytesTag(1), first, second)) return ScanResult::kNonCanonical;
      if (wire::IsUtf8(first) && wire::IsUtf8(second)) return ScanResult::kValid;
      return Reject(wire::Error(Reason::kMalformedRequest,
                                absl::StrCat("header ", wire::Quote(first),
                                             " is not UTF-8; encode binary values as base64")));
    case BytesTag(wire::kError):
      return ReadPair(bytes, wire::VarintTag(1), first, second) && wire::IsUtf8(second)
                 ? ScanResult::kValid
                 : ScanResult::kNonCanonical;
    case BytesTag(wire::kId):
      return CheckText("id", bytes);
    case BytesTag(wire::kKey):
      return CheckText("key", bytes);
    case BytesTag(wire::kContentType):
      return CheckText("content_type", bytes);
    case BytesTag(wire::kReplyTo): {
      if (bytes.empty()) return ScanResult::kNonCanonical;
      const absl::Status status = wire::CheckSubject(bytes);
      return status.ok() ? ScanResult::kValid : Reject(wire::WithPrefix("reply_to: ", status));
    }
    default:
      return ScanResult::kNonCanonical;
  }
}

MessageScanner::ScanResult MessageScanner::CheckText(const char* name, std::string_view text) {
  if (text.empty()) return ScanResult::kNonCanonical;
  if (text.size() > kMaxAttributeBytes) {
    return Reject(wire::Error(Reason::kMessageTooLarge,
                              absl::StrCat("the message's ", name, " has ", text.size(),
                                           " bytes; the limit is ", kMaxAttributeBytes)));
  }
  if (wire::IsUtf8(text)) return ScanResult::kValid;
  return Reject(wire::Error(Reason::kMalformedRequest,
                            absl::StrCat("the message's ", name, " is not UTF-8")));
}

MessageScanner::ScanResult MessageScanner::Reject(absl::Status error) {
  error_ = std::move(error);
  return ScanResult::kInvalid;
}

absl::StatusOr<std::string> MessageScanner::Normalize(std::string_view message) {
  v1::Message parsed;
  if (!parsed.ParseFromArray(message.data(), static_cast<int>(message.size()))) {
    return wire::Error(Reason::kMalformedRequest,
                       "the bytes are not a subgate.v1.Message, or a string in it is not UTF-8");
  }
  parsed.clear_expire_time();
  parsed.clear_ack_id();
  parsed.clear_sequence();
  parsed.clear_delivery_attempt();
  parsed.clear_publish_time();
  parsed.DiscardUnknownFields();
  return parsed.SerializeAsString();
}

}  // namespace subgate
