#include "wire/message.h"

#include <algorithm>

namespace subgate::wire {
namespace {

// Reads a map entry or a ResponderError, which have only fields 1 and 2.
std::pair<Field, Field> ReadFirstTwoFields(std::string_view encoded) {
  std::pair<Field, Field> pair;
  FieldReader reader(encoded);
  for (Field field; reader.Next(field);) {
    if (field.number() == 1) pair.first = field;
    if (field.number() == 2) pair.second = field;
  }
  return pair;
}

size_t GetHeaderSize(const Header& header) {
  return BytesFieldSize(header.first.size()) + BytesFieldSize(header.second.size());
}

size_t GetErrorSize(const OutgoingMessage& message) {
  return VarintFieldSize(static_cast<uint64_t>(message.error_code)) +
         BytesFieldSize(message.error_message.size());
}

size_t GetOptionalFieldSize(std::string_view text) {
  return text.empty() ? 0 : BytesFieldSize(text.size());
}

char* WriteOptionalField(char* output, MessageField number, std::string_view text) {
  return text.empty() ? output : WriteBytesField(output, number, text);
}

// As in protobuf's parser, the last occurrence of a field wins.
Field FindLastField(std::string_view encoded, uint8_t tag) {
  Field found;
  FieldReader reader(encoded);
  for (Field field; reader.Next(field);) {
    if (field.tag == tag) found = field;
  }
  return found;
}

}  // namespace

bool MessageView::Parse(std::string_view encoded) { return MessageParser::Parse(encoded, *this); }

std::string_view MessageView::FindBytes(MessageField field) const {
  return FindLastField(encoded_, BytesTag(field)).bytes;
}

int64_t MessageView::FindInteger(MessageField field) const {
  return static_cast<int64_t>(FindLastField(encoded_, VarintTag(field)).value);
}

std::optional<absl::Time> MessageView::FindTime(MessageField field) const {
  absl::Duration since_epoch;
  if (!has(field) || !ReadDuration(FindBytes(field), since_epoch)) return {};
  return absl::UnixEpoch() + since_epoch;
}

absl::Status MessageView::FindError() const {
  const auto [code, text] = ReadFirstTwoFields(FindBytes(kError));
  const bool canonical =
      code.value >= 1 && code.value <= static_cast<uint64_t>(absl::StatusCode::kUnauthenticated);
  return {canonical ? static_cast<absl::StatusCode>(code.value) : absl::StatusCode::kUnknown,
          absl::string_view(text.bytes.data(), text.bytes.size())};
}

std::vector<Header> MessageView::headers() const {
  std::vector<Header> headers;
  if (!has(kHeaders)) return headers;
  FieldReader reader(encoded_);
  for (Field field; reader.Next(field);) {
    if (field.tag != BytesTag(kHeaders)) continue;
    const auto [name, value] = ReadFirstTwoFields(field.bytes);
    headers.emplace_back(name.bytes, value.bytes);
  }
  // As in any protobuf map, the last entry with a given name wins.
  std::ranges::reverse(headers);
  std::ranges::stable_sort(headers, {}, &Header::first);
  headers.erase(std::ranges::unique(headers, {}, &Header::first).begin(), headers.end());
  return headers;
}

std::optional<std::string_view> MessageView::header(std::string_view name) const {
  std::optional<std::string_view> found;
  FieldReader reader(has(kHeaders) ? encoded_ : std::string_view());
  for (Field field; reader.Next(field);) {
    if (field.tag != BytesTag(kHeaders)) continue;
    const auto [key, value] = ReadFirstTwoFields(field.bytes);
    if (key.bytes == name) found = value.bytes;
  }
  return found;
}

size_t EncodedSize(const OutgoingMessage& message) {
  size_t size = GetOptionalFieldSize(message.subject) + GetOptionalFieldSize(message.data) +
                GetOptionalFieldSize(message.id) + GetOptionalFieldSize(message.key) +
                GetOptionalFieldSize(message.content_type) + GetOptionalFieldSize(message.reply_to);
  for (const Header& header : message.headers) size += BytesFieldSize(GetHeaderSize(header));
  if (message.error_code != absl::StatusCode::kOk) size += BytesFieldSize(GetErrorSize(message));
  return size;
}

char* Encode(char* output, const OutgoingMessage& message) {
  output = WriteOptionalField(output, kSubject, message.subject);
  output = WriteOptionalField(output, kData, message.data);
  for (const Header& header : message.headers) {
    output = WriteBytesPrefix(output, kHeaders, GetHeaderSize(header));
    output = WriteBytesField(output, 1, header.first);
    output = WriteBytesField(output, 2, header.second);
  }
  output = WriteOptionalField(output, kId, message.id);
  output = WriteOptionalField(output, kKey, message.key);
  output = WriteOptionalField(output, kContentType, message.content_type);
  output = WriteOptionalField(output, kReplyTo, message.reply_to);
  if (message.error_code != absl::StatusCode::kOk) {
    output = WriteBytesPrefix(output, kError, GetErrorSize(message));
    output = WriteVarintField(output, 1, static_cast<uint64_t>(message.error_code));
    output = WriteBytesField(output, 2, message.error_message);
  }
  return output;
}

void AppendRecord(const OutgoingMessage& message, std::string& records) {
  const size_t size = EncodedSize(message);
  const size_t start = records.size();
  records.resize(start + BytesFieldSize(size));
  Encode(WriteBytesPrefix(records.data() + start, kRecordField, size), message);
}

}  // namespace subgate::wire
