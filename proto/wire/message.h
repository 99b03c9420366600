// Parses and encodes subgate.v1.Message without the generated class.
//
// A *record* is one message encoded as field 1 of an enclosing message. Every request and response
// holds its messages in field 1, so a sequence of records is both a valid PublishRequest and a
// valid SubscribeResponse.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>

#include "subgate/message.h"  // IWYU pragma: export
#include "wire/fields.h"

namespace subgate::wire {

constexpr int kRecordField = 1;

// The inline implementation of MessageView::Parse(), for loops that run once per message.
class MessageParser {
 public:
  [[gnu::always_inline]] static bool Parse(std::string_view encoded, MessageView& message) {
    constexpr uint32_t kTrackedFieldCount = 32;
    message = MessageView();
    message.encoded_ = encoded;
    FieldReader reader(encoded);
    for (Field field; reader.Next(field);) {
      if (field.tag == BytesTag(kSubject)) {
        message.subject_ = field.bytes;
      } else if (field.tag == BytesTag(kData)) {
        message.data_ = field.bytes;
      } else if (field.tag == BytesTag(kReplyTo)) {
        message.reply_to_ = field.bytes;
      } else if (field.number() < kTrackedFieldCount) {
        message.present_fields_ |= 1U << field.number();
      }
    }
    return reader.done();
  }
};

// Calls `visit(const MessageView&)` for each record. `records` must be well-formed.
template <typename Visit>
void ForEachRecord(std::string_view records, Visit&& visit) {
  FieldReader reader(records);
  MessageView message;
  for (Field field; reader.Next(field) && MessageParser::Parse(field.bytes, message);) {
    visit(message);
  }
}

size_t EncodedSize(const OutgoingMessage& message);
// Writes EncodedSize(message) bytes, with no record prefix, and returns the position after them.
char* Encode(char* output, const OutgoingMessage& message);
void AppendRecord(const OutgoingMessage& message, std::string& records);

}  // namespace subgate::wire
