#include "server/net/fetch.h"

#include <algorithm>
#include <memory>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "absl/time/clock.h"
#include "server/net/cookie_jar.h"
#include "server/net/http_date.h"
#include "wire/text.h"

namespace subgate::http {
namespace {

constexpr int kMaxRedirectCount = 5;
// Enough to hold the longest header that a peer could echo, so that it is redacted whole.
constexpr size_t kMaxPeerTextBytes = 32 << 10;
// Shorter header and query values, such as a page number, would match unrelated text.
constexpr size_t kMinSecretBytes = 4;

bool IsSameOrigin(const Url& left, const Url& right) {
  return left.https == right.https && left.host == right.host && left.port == right.port;
}

// The requests of one Fetch(). The callback of the request in flight owns it.
class RedirectChain : public std::enable_shared_from_this<RedirectChain> {
 public:
  RedirectChain(Client& client, FetchRequest request, Url first_url, FetchCallback done)
      : client_(client),
        request_(std::move(request)),
        done_(std::move(done)),
        first_url_(std::move(first_url)),
        url_(first_url_),
        url_text_(RemoveCredentials(request_.url)) {}

  void SendRequest() {
    ClientRequest request{.url = std::make_shared<Url>(url_),
                          .max_response_bytes = request_.max_response_bytes,
                          .truncate_oversized_response = request_.truncate_oversized_response,
                          .max_error_body_bytes = kMaxPeerTextBytes};
    for (const auto& [name, value] : BuildHeaders()) request.AddHeader(name, value);
    if (request_.form) {
      request.AddHeader("Content-Type", "application/x-www-form-urlencoded");
      request.body = std::make_shared<std::string>(request_.form->Encode());
    }
    client_.Send(std::move(request), [self = shared_from_this()](absl::StatusOr<Response> result) {
      self->HandleResponse(std::move(result));
    });
  }

 private:
  Headers BuildHeaders() const {
    Headers headers = IsSameOrigin(url_, first_url_) ? request_.headers : Headers();
    for (const auto& [name, value] : request_.cross_origin_headers) {
      if (!FindHeader(headers, name)) headers.emplace_back(name, value);
    }
    const std::string_view caller_cookies = FindHeader(headers, "Cookie").value_or("");
    std::string cookies = cookie_jar_.FormatCookieHeader(url_, caller_cookies);
    if (cookies == caller_cookies) return headers;
    std::erase_if(
        headers, [](const auto& header) { return absl::EqualsIgnoreCase(header.first, "Cookie"); });
    headers.emplace_back("Cookie", std::move(cookies));
    return headers;
  }

  void HandleResponse(absl::StatusOr<Response> response) {
    const std::optional<std::string> target =
        response.ok() ? FindRedirectTarget(*response) : std::nullopt;
    if (!target) return done_(std::move(response), url_text_);
    cookie_jar_.StoreCookies(url_, response->headers, absl::Now());
    if (const absl::Status status = MoveToTarget(*target); !status.ok()) {
      return done_(status, url_text_);
    }
    SendRequest();
  }

  std::optional<std::string> FindRedirectTarget(const Response& response) const {
    const int status = response.status;
    const bool preserves_method = status == 307 || status == 308;
    const bool redirects_get = status >= 301 && status <= 303 && !request_.form;
    const auto location = FindHeader(response.headers, "Location");
    if (!location || (!preserves_method && !redirects_get)) return std::nullopt;
    return ResolveUrl(url_text_, *location);
  }

  absl::Status MoveToTarget(const std::string& target) {
    if (redirect_count_ == kMaxRedirectCount) {
      return absl::AbortedError(
          absl::StrCat("the server redirects too often; the limit is ", kMaxRedirectCount));
    }
    absl::StatusOr<Url> url = Url::Parse(target);
    if (!url.ok()) {
      return absl::AbortedError(absl::StrCat("invalid redirect target: ", url.status().message()));
    }
    if (url_.https && !url->https) {
      return absl::PermissionDeniedError("the server redirects from HTTPS to HTTP");
    }
    if (url->credentials.empty() && IsSameOrigin(*url, first_url_)) {
      url->credentials = first_url_.credentials;
    }
    ++redirect_count_;
    url_ = *std::move(url);
    url_text_ = RemoveCredentials(target);
    return absl::OkStatus();
  }

  Client& client_;
  const FetchRequest request_;
  const FetchCallback done_;
  const Url first_url_;
  Url url_;               // Of the current request.
  std::string url_text_;  // The same, as written and without credentials.
  CookieJar cookie_jar_;
  int redirect_count_ = 0;
};

}  // namespace

void Fetch(Client& client, FetchRequest request, FetchCallback done) {
  absl::StatusOr<Url> url = Url::Parse(request.url);
  if (!url.ok()) return done(url.status(), RemoveCredentials(request.url));
  std::make_shared<RedirectChain>(client, std::move(request), *std::move(url), std::move(done))
      ->SendRequest();
}

std::string RemoveCredentials(std::string_view url) {
  const size_t scheme_end = url.find("://");
  if (scheme_end == std::string_view::npos) return std::string(url);
  const std::string_view scheme = url.substr(0, scheme_end + 3);
  const std::string_view remainder = url.substr(scheme.size());
  const size_t at_sign = remainder.substr(0, remainder.find_first_of("/?#")).rfind('@');
  if (at_sign == std::string_view::npos) return std::string(url);
  return std::string(scheme).append(remainder.substr(at_sign + 1));
}

absl::Duration RetryAfter(const Response& response, absl::Time now) {
  const std::string_view value = FindHeader(response.headers, "Retry-After").value_or("");
  if (uint32_t seconds = 0; absl::SimpleAtoi(wire::ToAbsl(value), &seconds)) {
    return absl::Seconds(seconds);
  }
  return std::max(ParseHttpDate(value).value_or(now) - now, absl::ZeroDuration());
}

std::vector<std::string> CollectSecrets(std::string_view url, const Headers& headers) {
  std::vector<std::string> secrets;
  const auto add_with_parts = [&](const std::string& value, const char* separators) {
    if (value.size() >= kMinSecretBytes) secrets.push_back(value);
    for (const auto part : absl::StrSplit(value, absl::ByAnyChar(separators))) {
      if (part.size() >= kMinSecretBytes && part != value) secrets.emplace_back(part);
    }
  };
  for (const auto& [name, value] : headers) add_with_parts(value, " \t;,=\"");
  const absl::StatusOr<Url> parsed = Url::Parse(url);
  if (!parsed.ok()) return secrets;
  if (const std::string& credentials = parsed->credentials; !credentials.empty()) {
    add_with_parts(credentials, ":");
    add_with_parts(absl::Base64Escape(credentials), "=");
    // A password is a secret at any length.
    std::string password = credentials.substr(credentials.find(':') + 1);
    if (!password.empty()) secrets.push_back(std::move(password));
  }
  if (const size_t mark = parsed->target.find('?'); mark != std::string::npos) {
    const std::string query = parsed->target.substr(mark + 1);
    for (const auto field : absl::StrSplit(query, '&')) {
      // A field without `=` is a value as a whole.
      const std::string value(field.substr(field.find('=') + 1));
      add_with_parts(value, "+");
      add_with_parts(PercentDecode(value), " ");
    }
  }
  return secrets;
}

std::string QuotePeerText(std::string_view text, const std::vector<std::string>& secrets) {
  std::vector<std::pair<std::string, std::string>> replacements;
  replacements.reserve(secrets.size());
  for (const std::string& secret : secrets) replacements.emplace_back(secret, "***");
  std::string redacted =
      absl::StrReplaceAll(wire::ToAbsl(text.substr(0, kMaxPeerTextBytes)), replacements);
  std::ranges::replace_if(redacted, absl::ascii_isspace, ' ');
  absl::RemoveExtraAsciiWhitespace(&redacted);
  return wire::Quote(redacted);
}

std::string DescribeFailure(const absl::StatusOr<Response>& response,
                            const std::vector<std::string>& secrets) {
  if (!response.ok()) return std::string(response.status().message());
  std::string description = absl::StrCat("HTTP status ", response->status);
  if (response->body.empty()) return description;
  return absl::StrCat(description, ": ", QuotePeerText(response->body, secrets));
}

}  // namespace subgate::http
