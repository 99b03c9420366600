#include "server/net/cookie_jar.h"

#include <algorithm>
#include <optional>
#include <set>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "server/net/address_guard.h"
#include "server/net/http_date.h"
#include "wire/text.h"

namespace subgate::http {
namespace {

constexpr size_t kMaxCookieCount = 50;

// Splits `a=1; b=2` into names and values, without surrounding white space.
Headers SplitCookiePairs(std::string_view text) {
  Headers pairs;
  for (const auto field : absl::StrSplit(wire::ToAbsl(text), ';', absl::SkipWhitespace())) {
    std::pair<std::string, std::string> pair = absl::StrSplit(field, absl::MaxSplits('=', 1));
    absl::StripAsciiWhitespace(&pair.first);
    absl::StripAsciiWhitespace(&pair.second);
    pairs.push_back(std::move(pair));
  }
  return pairs;
}

std::string GetUrlPath(const Url& url) { return url.target.substr(0, url.target.find('?')); }

uint16_t GetNonDefaultPort(const Url& url) {
  return url.port == (url.https ? 443 : 80) ? 0 : url.port;
}

bool IsInDomain(const std::string& host, const std::string& domain) {
  return host == domain || (host.ends_with("." + domain) && !ParseIpAddress(host));
}

bool IsCookieExpired(const Headers& attributes, absl::Time now) {
  const auto max_age = wire::ToAbsl(FindHeader(attributes, "Max-Age").value_or(""));
  if (int64_t seconds = 0; absl::SimpleAtoi(max_age, &seconds)) return seconds <= 0;
  // Servers also write the date as 01-Jan-1970.
  const std::string expires = absl::StrReplaceAll(
      wire::ToAbsl(FindHeader(attributes, "Expires").value_or("")), {{"-", " "}});
  const std::optional<absl::Time> expiry = ParseHttpDate(expires);
  return expiry && *expiry <= now;
}

}  // namespace

bool CookieJar::Cookie::Matches(const Url& url) const {
  const bool host_matches = includes_subdomains ? IsInDomain(url.host, domain) : url.host == domain;
  const std::string url_path = GetUrlPath(url);
  const bool path_matches =
      url_path == path || url_path.starts_with(path.ends_with('/') ? path : path + "/");
  return host_matches && path_matches && port == GetNonDefaultPort(url) &&
         (url.https || !requires_https);
}

void CookieJar::StoreCookies(const Url& url, const Headers& response_headers, absl::Time now) {
  for (const auto& [name, value] : response_headers) {
    if (absl::EqualsIgnoreCase(name, "Set-Cookie")) StoreCookie(url, value, now);
  }
}

void CookieJar::StoreCookie(const Url& url, const std::string& header_value, absl::Time now) {
  const Headers pairs = SplitCookiePairs(header_value);
  if (pairs.empty() || pairs.front().first.empty()) return;
  const Headers attributes(pairs.begin() + 1, pairs.end());

  std::string_view domain = FindHeader(attributes, "Domain").value_or("");
  if (domain.starts_with('.')) domain.remove_prefix(1);
  Cookie cookie = {
      .name = pairs.front().first,
      .value = pairs.front().second,
      .domain = domain.empty() ? url.host : absl::AsciiStrToLower(wire::ToAbsl(domain)),
      .path = std::string(FindHeader(attributes, "Path").value_or("")),
      .port = GetNonDefaultPort(url),
      .includes_subdomains = !domain.empty(),
      .requires_https = FindHeader(attributes, "Secure").has_value()};
  if (!IsInDomain(url.host, cookie.domain)) return;
  if (!cookie.path.starts_with('/')) {
    const std::string url_path = GetUrlPath(url);
    cookie.path = url_path.substr(0, std::max<size_t>(url_path.rfind('/'), 1));
  }

  std::erase_if(cookies_, [&](const Cookie& stored) {
    return stored.name == cookie.name && stored.domain == cookie.domain &&
           stored.path == cookie.path && stored.port == cookie.port;
  });
  if (cookies_.size() < kMaxCookieCount && !IsCookieExpired(attributes, now)) {
    cookies_.push_back(std::move(cookie));
  }
}

std::string CookieJar::FormatCookieHeader(const Url& url, std::string_view caller_cookies) const {
  Headers pairs;
  std::set<std::string> names;
  for (const Cookie& cookie : cookies_) {
    if (!cookie.Matches(url)) continue;
    pairs.emplace_back(cookie.name, cookie.value);
    names.insert(cookie.name);
  }
  if (pairs.empty()) return std::string(caller_cookies);
  for (auto& pair : SplitCookiePairs(caller_cookies)) {
    if (!names.contains(pair.first)) pairs.push_back(std::move(pair));
  }
  return absl::StrJoin(pairs, "; ", absl::PairFormatter("="));
}

}  // namespace subgate::http
