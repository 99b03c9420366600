// Converts between subgate's messages and NATS messages, which plain NATS clients can read.
//
//   subject, data, reply_to   Unchanged
//   headers                   Headers of the same names
//   id                        Nats-Msg-Id
//   key                       Subgate-Key
//   content_type              Content-Type
//   error                     Nats-Service-Error, and Nats-Service-Error-Code
//   expire_time               Subgate-Timeout: the remaining milliseconds, because clocks differ
//   (sent by a gateway)       Subgate: a hash of the subject
//
// A field that is not a valid NATS header, or that the NATS server would interpret, is sent in
// Subgate-Fields, as base64 of its protobuf encoding. Another gateway therefore receives the
// message exactly as it was published.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "absl/status/status.h"
#include "absl/time/time.h"
#include "server/backends/nats/message.h"
#include "server/broker/limits.h"
#include "wire/message.h"

namespace subgate::nats {

// The prefix of the subjects between gateways. Clients can neither publish nor subscribe to them.
constexpr char kPrivatePrefix[] = "$SG.";

// Not thread-safe.
class MessageEncoder {
 public:
  // The result is valid until the next call, and while the bytes of `message` are. The `Subgate`
  // header is omitted only if the message is not `stored` and has nothing but a subject and data,
  // because a header would halve the throughput of such messages.
  OutboundMessage Encode(const wire::MessageView& message, bool stored, absl::Time wall_time);

 private:
  void AddAttribute(const char* header_name, std::string_view value, wire::MessageField field);
  void AddError(const absl::Status& error);

  std::vector<wire::Header> headers_;
  std::string extra_fields_;  // The protobuf fields for Subgate-Fields.
  // The values that `headers_` points to.
  std::string extra_fields_base64_;
  std::string error_code_;
  std::string error_message_;
  std::string timeout_ms_;
  std::string subject_hash_;
};

// If true, the sending gateway has already stored the message for its durables, or it is a request.
bool IsFromGateway(const InboundMessage& message);

// Appends `message` to `records`, in the form that Batch::FromValidatedRecords() accepts. Repeated
// headers are joined with ", ". A value that is not UTF-8 becomes base64, and its name gets the
// suffix "-bin". Rejects server notices, and messages that a subgate client could not publish or
// receive.
absl::Status DecodeMessage(const InboundMessage& message, const Limits& limits,
                           absl::Time wall_time, std::string& records);
// This overload replaces the message's subject by `subject`, and sets `expire_time` for a request.
absl::Status DecodeMessage(const InboundMessage& message, std::string_view subject,
                           const Limits& limits, absl::Time wall_time, std::string& records,
                           absl::Time& expire_time);

}  // namespace subgate::nats
