#include "server/net/message.h"

#include <algorithm>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_split.h"
#include "server/net/address_guard.h"
#include "server/net/url.h"
#include "wire/error.h"
#include "wire/text.h"

namespace subgate::http {

std::optional<std::string_view> FindHeader(const Headers& headers, std::string_view name) {
  for (const auto& [key, value] : headers) {
    if (absl::EqualsIgnoreCase(key, wire::ToAbsl(name))) return value;
  }
  return std::nullopt;
}

std::vector<std::string> GetHeaderTokens(const Headers& headers, std::string_view name) {
  std::vector<std::string> tokens;
  for (const auto& [key, value] : headers) {
    if (!absl::EqualsIgnoreCase(key, wire::ToAbsl(name))) continue;
    for (const absl::string_view token : absl::StrSplit(value, ',', absl::SkipWhitespace())) {
      tokens.push_back(absl::AsciiStrToLower(absl::StripAsciiWhitespace(token)));
    }
  }
  return tokens;
}

void RemoveHeader(Headers& headers, std::string_view name) {
  std::erase_if(headers, [name](const auto& header) {
    return absl::EqualsIgnoreCase(header.first, wire::ToAbsl(name));
  });
}

bool IsHeaderName(std::string_view name) {
  constexpr std::string_view kPunctuation = "!#$%&'*+-.^_`|~";
  return !name.empty() && std::ranges::all_of(name, [&](char c) {
    return absl::ascii_isalnum(c) || kPunctuation.contains(c);
  });
}

bool IsHeaderValue(std::string_view value) {
  return std::ranges::none_of(value, [](char c) { return c != '\t' && absl::ascii_iscntrl(c); });
}

Response MakeTextResponse(int status, std::string_view line) {
  return {.status = status,
          .headers = {{"Content-Type", "text/plain; charset=utf-8"}},
          .body = std::string(line) + "\n"};
}

Response MakeErrorResponse(const absl::Status& status) {
  int code = 503;
  if (absl::IsInvalidArgument(status)) code = 400;
  if (absl::IsUnauthenticated(status)) code = 401;
  if (absl::IsPermissionDenied(status)) code = 403;
  if (absl::IsNotFound(status)) code = 404;
  if (absl::IsResourceExhausted(status)) code = 429;
  if (wire::HasReason(status, wire::Reason::kMessageTooLarge)) code = 413;
  Response response = MakeTextResponse(code, wire::ToStd(status.message()));
  // Browsers and some WebSub libraries send a password only after this challenge.
  if (code == 401) response.headers.emplace_back("WWW-Authenticate", R"(Basic realm="subgate")");
  if (code == 429 || code == 503) response.headers.emplace_back("Retry-After", "1");
  if (const std::string reason = wire::ReasonOf(status); !reason.empty()) {
    response.headers.emplace_back("Subgate-Reason", reason);
  }
  return response;
}

bool IsAddressedDirectly(const Request& request, std::string_view name) {
  const auto host = FindHeader(request.headers, "Host");
  if (!host) return true;
  const auto url = Url::Parse("http://" + std::string(*host));
  return url.ok() && (url->host == name || url->host == "localhost" || ParseIpAddress(url->host));
}

bool IsProxied(const Request& request) {
  const auto is_forwarding_header = [](const auto& header) {
    const std::string& name = header.first;
    return absl::EqualsIgnoreCase(name, "Forwarded") || absl::EqualsIgnoreCase(name, "Via") ||
           absl::EqualsIgnoreCase(name, "X-Real-IP") ||
           absl::StartsWithIgnoreCase(name, "X-Forwarded-");
  };
  return request.is_http_1_0 || std::ranges::any_of(request.headers, is_forwarding_header);
}

}  // namespace subgate::http
