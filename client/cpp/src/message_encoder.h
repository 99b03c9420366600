// Validates and encodes outgoing messages. Validating locally keeps an invalid message from failing
// its whole batch.
#pragma once

#include "absl/status/status.h"
#include "subgate/types.h"
#include "wire/fields.h"
#include "wire/message.h"

namespace subgate::client {

// Returns whether any field other than subject and data is set.
inline bool HasAttributes(const OutgoingMessage& message) {
  return (message.headers.size() | message.id.size() | message.key.size() |
          message.content_type.size() | message.reply_to.size()) != 0 ||
         message.error_code != absl::StatusCode::kOk;
}

// Validates the fields other than subject and data. The total size limit is a gateway setting.
absl::Status CheckAttributes(const OutgoingMessage& message);

// Encodes a message with a valid subject. The common case without attributes is inline.
class MessageEncoder {
 public:
  explicit MessageEncoder(const OutgoingMessage& message)
      : message_(message),
        plain_(!HasAttributes(message) && !message.data.empty()),
        size_(plain_ ? wire::BytesFieldSize(message.subject.size()) +
                           wire::BytesFieldSize(message.data.size())
                     : wire::EncodedSize(message)) {}

  size_t size() const { return size_; }

  // Writes wire::BytesFieldSize(size()) bytes and returns the position after them.
  char* WriteRecord(char* output) const {
    output = wire::WriteBytesPrefix(output, wire::kRecordField, size_);
    if (!plain_) return wire::Encode(output, message_);
    output = wire::WriteBytesField(output, wire::kSubject, message_.subject);
    return wire::WriteBytesField(output, wire::kData, message_.data);
  }

 private:
  const OutgoingMessage& message_;
  const bool plain_;
  const size_t size_;
};

}  // namespace subgate::client
