#include "server/frontends/http/header_mapping.h"

#include <algorithm>
#include <array>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "server/frontends/http/crypto.h"
#include "server/frontends/http/options.h"
#include "server/net/url.h"
#include "wire/error.h"
#include "wire/subject.h"
#include "wire/text.h"

namespace subgate::websub {
namespace {

constexpr char kSubjectHeader[] = "Subgate-Subject";
constexpr char kMessageIdHeader[] = "Subgate-Message-Id";
constexpr char kKeyHeader[] = "Subgate-Key";
// Lists the gateways that have sent a message. It has the same name among the message's headers.
constexpr char kViaHeader[] = "Subgate-Via";
// W3C Trace Context headers keep their names, so that tracers find them.
constexpr std::array<const char*, 2> kTraceHeaders = {"traceparent", "tracestate"};
constexpr absl::string_view kCustomHeaderPrefix = "Subgate-Header-";

// Percent-encodes `%`, control characters and non-ASCII bytes. Spaces are encoded only in a value
// that begins or ends with one, which HTTP would trim.
std::string EncodeHeaderValue(std::string_view value) {
  constexpr std::string_view kSpaceAndPunctuation = " .-_!\"#$&'()*+,/:;<=>?@[\\]^`{|}~";
  const bool is_padded = value.starts_with(' ') || value.ends_with(' ');
  return http::PercentEncode(value, kSpaceAndPunctuation.substr(is_padded ? 1 : 0));
}

bool IsCloudEventsHeader(std::string_view name) {
  return absl::StartsWithIgnoreCase(wire::ToAbsl(name), "ce-") && http::IsHeaderName(name);
}

// The CloudEvents HTTP binding also encodes every space and double quote.
std::string EncodeCloudEventsValue(std::string_view value) {
  return http::PercentEncode(value, ".-_!#$&'()*+,/:;<=>?@[\\]^`{|}~");
}

// The binding requires a receiver to unescape a quoted string before it percent-decodes the value.
std::string DecodeCloudEventsValue(std::string_view value) {
  if (value.size() < 2 || !value.starts_with('"') || !value.ends_with('"')) {
    return http::PercentDecode(value);
  }
  std::string unquoted;
  for (size_t index = 1; index + 1 < value.size(); ++index) {
    if (value[index] == '\\') ++index;
    unquoted += value[index];
  }
  return http::PercentDecode(unquoted);
}

bool IsReservedHeader(const std::string& name) {
  constexpr std::array<std::string_view, 10> kReservedNames = {
      "connection", "content-length",    "content-type", "expect", "host",
      "link",       "transfer-encoding", "upgrade",      "te",     "x-hub-signature"};
  const std::string lower_name = absl::AsciiStrToLower(name);
  return std::ranges::contains(kReservedNames, lower_name) || lower_name.starts_with("subgate-");
}

}  // namespace

http::Headers MapMessageToHeaders(const wire::MessageView& message, const std::string& gateway_id) {
  const std::string_view content_type = message.content_type();
  const bool has_valid_type = !content_type.empty() && http::IsHeaderValue(content_type);
  http::Headers headers;
  headers.emplace_back("Content-Type", has_valid_type ? content_type : "application/octet-stream");
  headers.emplace_back(kSubjectHeader, EncodeHeaderValue(message.subject()));
  headers.emplace_back(kMessageIdHeader, message.id().empty()
                                             ? absl::StrCat(gateway_id, "-", message.sequence())
                                             : EncodeHeaderValue(message.id()));
  if (!message.key().empty()) headers.emplace_back(kKeyHeader, EncodeHeaderValue(message.key()));
  std::string earlier_gateways;
  for (const auto& [name, value] : message.headers()) {
    if (name == kViaHeader) {
      earlier_gateways = EncodeHeaderValue(value) + ", ";
    } else if (std::ranges::contains(kTraceHeaders, name) && http::IsHeaderValue(value)) {
      headers.emplace_back(name, value);
    } else if (IsCloudEventsHeader(name)) {
      headers.emplace_back(name, EncodeCloudEventsValue(value));
    } else {
      headers.emplace_back(absl::StrCat(kCustomHeaderPrefix, http::PercentEncode(name)),
                           EncodeHeaderValue(value));
    }
  }
  headers.emplace_back(kViaHeader, earlier_gateways + gateway_id);
  return headers;
}

InboundMessage::InboundMessage(std::string subject, const http::Headers& http_headers,
                               std::string body)
    : subject(std::move(subject)), data(std::move(body)) {
  const auto decode_header = [&](const char* name) {
    return http::PercentDecode(http::FindHeader(http_headers, name).value_or(""));
  };
  content_type = http::FindHeader(http_headers, "Content-Type").value_or("");
  id = decode_header(kMessageIdHeader);
  key = decode_header(kKeyHeader);
  // An id is unique only within its subject, and a followed pattern merges several subjects.
  const std::string source_subject = decode_header(kSubjectHeader);
  if (!id.empty() && !source_subject.empty() && source_subject != this->subject) {
    id = ComputeFingerprint({source_subject, id});
  }
  for (const auto& [name, value] : http_headers) {
    if (absl::StartsWithIgnoreCase(name, kCustomHeaderPrefix)) {
      headers.emplace_back(http::PercentDecode(name.substr(kCustomHeaderPrefix.size())),
                           http::PercentDecode(value));
    } else if (IsCloudEventsHeader(name)) {
      headers.emplace_back(absl::AsciiStrToLower(name), DecodeCloudEventsValue(value));
    }
  }
  for (const char* name : kTraceHeaders) {
    if (const auto value = http::FindHeader(http_headers, name)) headers.emplace_back(name, *value);
  }
  std::string via = decode_header(kViaHeader);
  if (!via.empty()) headers.emplace_back(kViaHeader, std::move(via));
}

bool InboundMessage::WasSentBy(const std::string& gateway_id) const {
  return http::FindHeader(headers, kViaHeader).value_or("").contains(gateway_id);
}

absl::Status CheckHttpSubject(std::string_view subject) {
  if (!wire::IsInbox(subject)) return wire::CheckSubject(subject);
  return wire::Error(wire::Reason::kReservedSubject,
                     "subject " + wire::Quote(subject) + " is a reply address; choose another");
}

absl::StatusOr<http::Headers> ParseHeaderLines(const std::vector<std::string>& lines) {
  constexpr size_t kMaxTotalBytes = 16 << 10;
  http::Headers headers;
  size_t total_bytes = 0;
  for (const std::string& line : lines) {
    const auto make_error = [&](const std::string& problem) {
      return MakeInvalidArgumentError(absl::StrCat("header ", headers.size() + 1, " ", problem));
    };
    auto [name, value] =
        std::pair<std::string, std::string>(absl::StrSplit(line, absl::MaxSplits(':', 1)));
    absl::StripAsciiWhitespace(&value);
    if (name == line || !http::IsHeaderName(name) || !http::IsHeaderValue(value)) {
      return make_error("is not of the form `Name: value` on one line");
    }
    if (IsReservedHeader(name)) {
      return make_error("is " + name + ", which the gateway sets itself; remove it");
    }
    total_bytes += line.size();
    if (total_bytes > kMaxTotalBytes) {
      return make_error(absl::StrCat("exceeds the total limit of ", kMaxTotalBytes, " bytes"));
    }
    headers.emplace_back(std::move(name), std::move(value));
  }
  return headers;
}

}  // namespace subgate::websub
