// Zero-copy views of subgate.v1.Message, shared by the client library and the server.
// subgate/v1/pubsub.proto documents each field.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/time/time.h"

namespace subgate::wire {

// The field numbers of subgate.v1.Message.
enum MessageField : uint8_t {
  kSubject = 1,
  kData = 2,
  kHeaders = 3,
  kId = 4,
  kKey = 5,
  kContentType = 6,
  kReplyTo = 7,
  kError = 8,
  kExpireTime = 9,
  kAckId = 10,
  kSequence = 11,
  kDeliveryAttempt = 12,
  kPublishTime = 13,
};

// A header's name and value.
using Header = std::pair<std::string_view, std::string_view>;

// A received message. It points into the buffer passed to Parse(), which must outlive it.
class MessageView {
 public:
  // Returns false if `encoded` is malformed. Does not validate UTF-8, which the gateway does when
  // a message is published.
  bool Parse(std::string_view encoded);

  std::string_view subject() const { return subject_; }
  std::string_view data() const { return data_; }
  std::string_view reply_to() const { return reply_to_; }

  // Each of the following scans the encoded message, if the field is present.
  std::string_view id() const { return GetBytes(kId); }
  std::string_view key() const { return GetBytes(kKey); }
  std::string_view content_type() const { return GetBytes(kContentType); }
  std::string_view ack_id() const { return GetBytes(kAckId); }
  int64_t sequence() const { return GetInteger(kSequence); }
  int delivery_attempt() const { return static_cast<int>(GetInteger(kDeliveryAttempt)); }
  std::optional<absl::Time> expire_time() const { return FindTime(kExpireTime); }
  std::optional<absl::Time> publish_time() const { return FindTime(kPublishTime); }
  // Returns the responder's error, or OK if there is none.
  absl::Status error() const { return has(kError) ? FindError() : absl::OkStatus(); }
  // Returns the headers sorted by name, without duplicate names.
  std::vector<Header> headers() const;
  std::optional<std::string_view> header(std::string_view name) const;

  // Returns whether `field` is present. For subject, data and reply_to, test for empty instead.
  bool has(MessageField field) const { return (present_fields_ >> field & 1) != 0; }
  std::string_view encoded() const { return encoded_; }

 private:
  friend class MessageParser;

  std::string_view GetBytes(MessageField field) const {
    return has(field) ? FindBytes(field) : std::string_view();
  }
  int64_t GetInteger(MessageField field) const { return has(field) ? FindInteger(field) : 0; }

  std::string_view FindBytes(MessageField field) const;
  int64_t FindInteger(MessageField field) const;
  std::optional<absl::Time> FindTime(MessageField field) const;
  absl::Status FindError() const;

  std::string_view encoded_;
  std::string_view subject_;
  std::string_view data_;
  std::string_view reply_to_;
  uint32_t present_fields_ = 0;  // Bit N is set if field N is present, except for the three above.
};

// A message to send. It does not own the bytes that its fields point to.
struct OutgoingMessage {
  std::string_view subject = {};
  std::string_view data = {};
  std::span<const Header> headers = {};
  std::string_view id = {};
  std::string_view key = {};
  std::string_view content_type = {};
  std::string_view reply_to = {};
  absl::StatusCode error_code = absl::StatusCode::kOk;
  std::string_view error_message = {};
};

}  // namespace subgate::wire
