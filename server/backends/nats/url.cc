#include "server/backends/nats/url.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "server/net/url.h"

namespace subgate::nats {

absl::StatusOr<Url> Url::Parse(std::string_view text) {
  Url url;
  url.tls = text.starts_with("tls://");
  const auto make_malformed_error = [] {
    return absl::InvalidArgumentError(
        "invalid NATS URL; write nats://HOST:PORT or tls://HOST:PORT, optionally with "
        "USER:PASSWORD@ or TOKEN@ before the host, and percent-encode special characters in those");
  };
  if (!url.tls && !text.starts_with("nats://")) return make_malformed_error();
  // Apart from its scheme and default port, it has the syntax of an HTTP URL.
  const std::string after_scheme(text.substr(text.find(':')));
  const absl::StatusOr<http::Url> parsed = http::Url::Parse("http" + after_scheme);
  if (!parsed.ok() || parsed->target != "/") return make_malformed_error();

  url.host = parsed->host;
  const bool has_port =
      parsed->port != 80 || after_scheme.ends_with(":80") || after_scheme.ends_with(":80/");
  const bool is_ipv6 = url.host.contains(':');
  url.address = absl::StrCat(is_ipv6 ? "[" + url.host + "]" : url.host, ":",
                             has_port ? parsed->port : uint16_t{4222});
  const std::string& credentials = parsed->credentials;
  // nats.c writes credentials into its CONNECT JSON without escaping them.
  const auto needs_json_escape = [](unsigned char c) { return c == '"' || c == '\\' || c < ' '; };
  if (std::ranges::any_of(credentials, needs_json_escape)) {
    return absl::InvalidArgumentError(
        "the NATS client cannot send a credential with a quote, a backslash or a control "
        "character; choose another");
  }
  const size_t colon = credentials.find(':');
  url.user = credentials.substr(0, colon);
  if (colon != std::string::npos) url.password = credentials.substr(colon + 1);
  return url;
}

}  // namespace subgate::nats
