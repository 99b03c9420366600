#include "server/backends/nats/encoding.h"

#include <algorithm>
#include <deque>
#include <optional>

#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "server/broker/foreign_headers.h"
#include "server/broker/message_scanner.h"
#include "server/util/status_macros.h"
#include "wire/error.h"
#include "wire/subject.h"
#include "wire/text.h"

namespace subgate::nats {
namespace {

using wire::ToAbsl;

constexpr char kGatewayHeader[] = "Subgate";
constexpr char kIdHeader[] = "Nats-Msg-Id";
constexpr char kKeyHeader[] = "Subgate-Key";
constexpr char kContentTypeHeader[] = "Content-Type";
constexpr char kErrorHeader[] = "Nats-Service-Error";
constexpr char kErrorCodeHeader[] = "Nats-Service-Error-Code";
constexpr char kTimeoutHeader[] = "Subgate-Timeout";
constexpr char kFieldsHeader[] = "Subgate-Fields";

// The value of kGatewayHeader. It depends on the subject because plain NATS clients copy a
// message's headers to their replies and to the messages that they forward.
std::string ComputeSubjectHash(std::string_view subject) {
  uint32_t hash = 2166136261;  // FNV-1a.
  for (const unsigned char byte : subject) hash = (hash ^ byte) * 16777619;
  return absl::StrCat(absl::Hex(hash));
}

bool IsValidHeaderValue(std::string_view value) {
  return !value.empty() && value.front() != ' ' && value.back() != ' ' &&
         std::ranges::none_of(value, [](unsigned char c) { return c < ' ' || c == 0x7f; });
}

// The server interprets headers that start with "Nats-". For example, Nats-Trace-Dest makes it
// publish on any subject. Clients treat a short Status header as a server notice.
bool CanSendAsNatsHeader(const wire::Header& header) {
  const absl::string_view name = ToAbsl(header.first);
  const auto is_name_character = [](unsigned char c) { return c > ' ' && c < 0x7f && c != ':'; };
  return !name.empty() && std::ranges::all_of(header.first, is_name_character) &&
         IsValidHeaderValue(header.second) && !absl::StartsWithIgnoreCase(name, "Nats-") &&
         !absl::StartsWithIgnoreCase(name, kGatewayHeader) && name != kContentTypeHeader &&
         !(name == "Status" && header.second.size() <= 3);
}

void AppendEncoded(const wire::OutgoingMessage& message, std::string& bytes) {
  const size_t start = bytes.size();
  bytes.resize(start + wire::EncodedSize(message));
  wire::Encode(bytes.data() + start, message);
}

absl::Status CheckInboundSubject(std::string_view subject) {
  const bool is_event = subject.substr(0, subject.find('.')) == wire::kEventsToken;
  return wire::CheckSubject(subject.substr(is_event ? 1 : 0));
}

bool IsValidAttribute(std::string_view value) {
  return value.size() <= kMaxAttributeBytes && wire::IsUtf8(value);
}

// The message fields that the headers of a NATS message carry. It refers to the headers' bytes.
class ParsedHeaders {
 public:
  explicit ParsedHeaders(const std::vector<wire::Header>& headers) {
    for (const auto& [name, value] : headers) {
      if (name == kGatewayHeader) {
        subject_hash_ = value;
      } else if (name == kIdHeader && IsValidAttribute(value)) {
        message_.id = value;
      } else if (name == kKeyHeader && IsValidAttribute(value)) {
        message_.key = value;
      } else if (name == kContentTypeHeader && IsValidAttribute(value)) {
        message_.content_type = value;
      } else if (name == kErrorHeader && wire::IsUtf8(value)) {
        message_.error_message = value;
      } else if (name == kErrorCodeHeader) {
        error_code_ = value;
      } else if (name == kTimeoutHeader) {
        timeout_ms_ = value;
      } else if (name == kFieldsHeader) {
        extra_fields_base64_ = value;
      } else if (wire::IsUtf8(name)) {
        user_headers_.emplace_back(name, value);
      }
    }
  }

  std::string_view extra_fields_base64() const { return extra_fields_base64_; }

  // Returns the timeout of a request that a gateway sent on `subject`, or nullopt.
  std::optional<absl::Duration> GetRequestTimeout(std::string_view subject) const {
    int64_t milliseconds = 0;
    if (!absl::SimpleAtoi(ToAbsl(timeout_ms_), &milliseconds)) return std::nullopt;
    if (subject_hash_ != ComputeSubjectHash(subject)) return std::nullopt;
    return std::clamp(absl::Milliseconds(milliseconds), absl::ZeroDuration(),
                      absl::Hours(24 * 365));
  }

  // Appends the protobuf encoding of the attributes, the error and the user headers. Call it once.
  void AppendFields(std::string& encoded) {
    if (!error_code_.empty() || !message_.error_message.empty()) {
      int code = 0;
      const bool is_grpc_code =
          absl::SimpleAtoi(ToAbsl(error_code_), &code) && code >= 1 && code <= 16;
      message_.error_code =
          is_grpc_code ? static_cast<absl::StatusCode>(code) : absl::StatusCode::kUnknown;
      // NATS services use other codes, mostly those of HTTP. Keep such a code as a header.
      if (!is_grpc_code && !error_code_.empty()) {
        user_headers_.emplace_back(kErrorCodeHeader, error_code_);
      }
    }
    std::deque<std::string> storage;
    NormalizeForeignHeaders(user_headers_, storage);
    message_.headers = user_headers_;
    AppendEncoded(message_, encoded);
  }

 private:
  wire::OutgoingMessage message_;
  std::vector<wire::Header> user_headers_;
  std::string_view subject_hash_;
  std::string_view error_code_;
  std::string_view timeout_ms_;
  std::string_view extra_fields_base64_;
};

// Any NATS client can set kFieldsHeader, so its fields are validated like a client's message.
absl::Status AppendExtraFields(std::string_view base64, const Limits& limits,
                               std::string& encoded) {
  std::string fields;
  if (absl::Base64Unescape(ToAbsl(base64), &fields)) {
    std::string test_message;
    AppendEncoded({.subject = "a"}, test_message);
    test_message += fields;
    MessageScanner::MessageInfo info{};
    if (MessageScanner(limits).Scan(test_message, info) == MessageScanner::ScanResult::kValid &&
        !info.has_reply_to) {
      encoded += fields;
      return absl::OkStatus();
    }
  }
  return wire::Error(
      wire::Reason::kMalformedRequest,
      absl::StrCat("the header ", kFieldsHeader, " does not hold valid message fields"));
}

absl::Status DecodeWithHeaders(const wire::OutgoingMessage& base_message,
                               const std::vector<wire::Header>& headers, const Limits& limits,
                               absl::Time wall_time, std::string& records,
                               absl::Time& expire_time) {
  ParsedHeaders parsed(headers);
  std::string fields;
  parsed.AppendFields(fields);
  if (!parsed.extra_fields_base64().empty()) {
    SUBGATE_RETURN_IF_ERROR(AppendExtraFields(parsed.extra_fields_base64(), limits, fields));
  }
  if (const auto timeout = parsed.GetRequestTimeout(base_message.subject)) {
    expire_time = wall_time + *timeout;
    char field[wire::kMaxDurationFieldSize];
    fields.append(
        field, wire::WriteDurationField(field, wire::kExpireTime, expire_time - absl::UnixEpoch()));
  }
  const size_t size = wire::EncodedSize(base_message) + fields.size();
  const size_t start = records.size();
  records.resize(start + wire::BytesFieldSize(size));
  char* const position = wire::WriteBytesPrefix(records.data() + start, wire::kRecordField, size);
  wire::WriteRaw(wire::Encode(position, base_message), fields);
  return absl::OkStatus();
}

}  // namespace

OutboundMessage MessageEncoder::Encode(const wire::MessageView& message, bool stored,
                                       absl::Time wall_time) {
  headers_.clear();
  extra_fields_.clear();
  AddAttribute(kIdHeader, message.id(), wire::kId);
  AddAttribute(kKeyHeader, message.key(), wire::kKey);
  AddAttribute(kContentTypeHeader, message.content_type(), wire::kContentType);
  if (message.has(wire::kHeaders)) {
    for (const wire::Header& header : message.headers()) {
      if (CanSendAsNatsHeader(header)) {
        headers_.push_back(header);
      } else {
        AppendEncoded({.headers = {&header, 1}}, extra_fields_);
      }
    }
  }
  if (message.has(wire::kError)) AddError(message.error());
  if (message.has(wire::kExpireTime)) {
    const absl::Duration remaining_time = message.expire_time().value_or(wall_time) - wall_time;
    timeout_ms_ =
        absl::StrCat(absl::ToInt64Milliseconds(absl::Ceil(remaining_time, absl::Milliseconds(1))));
    headers_.emplace_back(kTimeoutHeader, timeout_ms_);
  }
  if (!extra_fields_.empty()) {
    absl::Base64Escape(extra_fields_, &extra_fields_base64_);
    headers_.emplace_back(kFieldsHeader, extra_fields_base64_);
  }
  if (stored || !headers_.empty() || !message.reply_to().empty()) {
    subject_hash_ = ComputeSubjectHash(message.subject());
    headers_.emplace_back(kGatewayHeader, subject_hash_);
  }
  return {.subject = message.subject(),
          .reply = message.reply_to(),
          .headers = headers_,
          .data = message.data()};
}

void MessageEncoder::AddAttribute(const char* header_name, std::string_view value,
                                  wire::MessageField field) {
  if (value.empty()) return;
  if (IsValidHeaderValue(value)) {
    headers_.emplace_back(header_name, value);
    return;
  }
  const size_t start = extra_fields_.size();
  extra_fields_.resize(start + wire::BytesFieldSize(value.size()));
  wire::WriteBytesField(extra_fields_.data() + start, field, value);
}

void MessageEncoder::AddError(const absl::Status& error) {
  error_code_ = absl::StrCat(static_cast<int>(error.code()));
  headers_.emplace_back(kErrorCodeHeader, error_code_);
  error_message_ = std::string(error.message());
  if (IsValidHeaderValue(error_message_)) {
    headers_.emplace_back(kErrorHeader, error_message_);
  } else {
    AppendEncoded({.error_code = error.code(), .error_message = error_message_}, extra_fields_);
  }
}

bool IsFromGateway(const InboundMessage& message) {
  return message.FindHeader(kGatewayHeader) == ComputeSubjectHash(message.subject());
}

absl::Status DecodeMessage(const InboundMessage& message, const Limits& limits,
                           absl::Time wall_time, std::string& records) {
  absl::Time expire_time;
  return DecodeMessage(message, message.subject(), limits, wall_time, records, expire_time);
}

absl::Status DecodeMessage(const InboundMessage& message, std::string_view subject,
                           const Limits& limits, absl::Time wall_time, std::string& records,
                           absl::Time& expire_time) {
  wire::OutgoingMessage base_message = {
      .subject = subject, .data = message.data(), .reply_to = message.reply()};
  SUBGATE_RETURN_IF_ERROR(CheckInboundSubject(base_message.subject));
  // A client could not publish its reply to an invalid subject.
  if (!base_message.reply_to.empty() && !wire::CheckSubject(base_message.reply_to).ok())
    base_message.reply_to = {};
  const std::vector<wire::Header> headers = message.GetHeaders();
  // Encode() at most doubles the size of a message.
  const size_t size = OutboundMessage{.headers = headers, .data = base_message.data}.payload_size();
  if (base_message.data.size() > limits.max_message_bytes ||
      size > 2 * limits.max_message_bytes + 4096) {
    return wire::Error(wire::Reason::kMessageTooLarge,
                       absl::StrCat("the message has ", size, " bytes and the limit is ",
                                    limits.max_message_bytes, "; raise --max-message-size"));
  }
  if (headers.empty()) {
    wire::AppendRecord(base_message, records);
    return absl::OkStatus();
  }
  if (message.is_notice()) return absl::InvalidArgumentError("the message is a server notice");
  return DecodeWithHeaders(base_message, headers, limits, wall_time, records, expire_time);
}

}  // namespace subgate::nats
