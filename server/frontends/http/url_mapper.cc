#include "server/frontends/http/url_mapper.h"

#include <unistd.h>

#include <algorithm>
#include <array>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "server/net/address_guard.h"
#include "server/util/status_macros.h"
#include "wire/subject.h"
#include "wire/text.h"

namespace subgate::websub {
namespace {

// A wildcard address is not reachable, so the machine's host name replaces it.
std::string GetReachableAuthority(const std::string& listen_address) {
  if (!listen_address.starts_with("0.0.0.0:") && !listen_address.starts_with("[::]:")) {
    return listen_address;
  }
  std::array<char, 256> host_name{};
  gethostname(host_name.data(), host_name.size() - 1);
  const std::string authority = host_name.data() + listen_address.substr(listen_address.rfind(':'));
  return http::Url::Parse("http://" + authority).ok() ? authority : listen_address;
}

std::string BuildBaseUrl(const Options& options, const std::string& listen_address, bool uses_tls) {
  if (!options.public_url.empty()) return std::string(absl::StripSuffix(options.public_url, "/"));
  return (uses_tls ? "https://" : "http://") + GetReachableAuthority(listen_address);
}

std::string GetUrlPath(const http::Url& url) { return url.target.substr(0, url.target.find('?')); }

// Some servers decode `%2F`, treat `\` as a separator, or ignore a segment's `;parameters`.
bool HasParentSegment(const std::string& path) {
  const std::vector<std::string> segments =
      absl::StrSplit(http::PercentDecode(path), absl::ByAnyChar("/\\;"));
  return std::ranges::contains(segments, "..");
}

bool IsAtOrBelow(const http::Url& url, const http::Url& prefix) {
  if (url.https != prefix.https || url.host != prefix.host || url.port != prefix.port) return false;
  const std::string directory = absl::StrCat(absl::StripSuffix(prefix.target, "/"), "/");
  return (GetUrlPath(url) + "/").starts_with(directory);
}

}  // namespace

UrlMapper::UrlMapper(const Options& options, const std::string& listen_address,
                     bool listens_on_loopback, bool uses_tls)
    : is_private_(listens_on_loopback && options.public_url.empty()),
      knows_host_name_(listens_on_loopback || !options.public_url.empty()),
      base_url_(BuildBaseUrl(options, listen_address, uses_tls)),
      topics_url_(*http::Url::Parse(GetTopicUrl(""))) {
  for (const std::string& prefix : options.public_ping_prefixes) {
    public_ping_prefixes_.push_back(*http::Url::Parse(http::DecodeUnreserved(prefix)));
  }
}

std::string UrlMapper::GetTopicUrl(std::string_view pattern) const {
  return absl::StrCat(base_url_, wire::ToAbsl(kTopicsPath), http::PercentEncode(pattern, "-._~*$"));
}

std::string UrlMapper::GetCallbackUrl(const std::string& token) const {
  return absl::StrCat(base_url_, wire::ToAbsl(kCallbacksPath), token);
}

// Some subscribers compare the self link with their topic byte for byte, so the encoding is
// minimal.
std::string UrlMapper::FormatLinkHeader(std::string_view topic) const {
  return absl::StrCat("<", base_url_, wire::ToAbsl(kHubPath), ">; rel=\"hub\", <",
                      http::PercentEncode(topic, "-._~:/?#[]@!$&'()*+,;=% ^`{|}"),
                      ">; rel=\"self\"");
}

absl::StatusOr<std::string> UrlMapper::MapTopicToPattern(const std::string& topic) const {
  if (topic.empty()) return MakeInvalidArgumentError("hub.topic is missing");
  const bool is_url = topic.contains("://");
  if (!is_url && wire::CheckPattern(topic).ok()) return topic;
  std::string pattern = ParseLocalTopicUrl(topic).value_or(
      "_WEB." + http::PercentEncode(is_url ? http::DecodeUnreserved(topic) : topic, "-_~:/"));
  SUBGATE_RETURN_IF_ERROR(wire::CheckPattern(pattern));
  return pattern;
}

bool UrlMapper::AllowsPublicPing(const std::string& topic) const {
  const auto url = http::Url::Parse(http::DecodeUnreserved(topic));
  if (!url.ok() || !url->credentials.empty() || HasParentSegment(GetUrlPath(*url))) return false;
  return std::ranges::any_of(public_ping_prefixes_,
                             [&](const http::Url& prefix) { return IsAtOrBelow(*url, prefix); });
}

absl::Status UrlMapper::CheckNotFromPage(const http::Request& request) const {
  // Browsers send Origin with every POST, and Sec-Fetch-Site for the resources that a page embeds.
  const bool has_origin = http::FindHeader(request.headers, "Origin").has_value();
  const bool is_embedded =
      http::FindHeader(request.headers, "Sec-Fetch-Site").value_or("none") != "none";
  if (!has_origin && !(is_private_ && is_embedded)) return absl::OkStatus();
  return absl::PermissionDeniedError("web pages may not use this gateway; call it from a server");
}

absl::Status UrlMapper::CheckHostHeader(const http::Request& request) const {
  if (!knows_host_name_ || http::IsAddressedDirectly(request, topics_url_.host)) {
    return absl::OkStatus();
  }
  return absl::PermissionDeniedError(
      absl::StrCat("the Host ", wire::Quote(http::FindHeader(request.headers, "Host").value_or("")),
                   " is not this gateway's; call it as ", base_url_,
                   ", send a credential, or change its --public-url"));
}

std::optional<std::string> UrlMapper::ParseLocalTopicUrl(const std::string& topic) const {
  const auto url = http::Url::Parse(http::DecodeUnreserved(topic));
  if (!url.ok() || url->port != topics_url_.port || !url->target.starts_with(topics_url_.target)) {
    return std::nullopt;
  }
  const bool both_loopback =
      http::IsLoopbackHost(url->host) && http::IsLoopbackHost(topics_url_.host);
  if (url->host != topics_url_.host && !both_loopback) return std::nullopt;
  return http::PercentDecode(GetUrlPath(*url).substr(topics_url_.target.size()));
}

}  // namespace subgate::websub
