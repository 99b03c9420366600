#include "server/frontends/http/options.h"

#include "absl/strings/str_cat.h"
#include "server/frontends/http/header_mapping.h"
#include "server/net/address_guard.h"
#include "server/net/url.h"
#include "server/util/status_macros.h"
#include "wire/error.h"
#include "wire/subject.h"

namespace subgate::websub {

absl::Status CheckFollowSpec(const FollowSpec& spec) {
  if (const auto url = http::Url::Parse(spec.url); !url.ok()) return url.status();
  SUBGATE_RETURN_IF_ERROR(CheckHttpSubject(spec.subject));
  if (const auto hub = http::Url::Parse(spec.hub); !spec.hub.empty() && !hub.ok()) {
    return wire::WithPrefix("hub: ", hub.status());
  }
  if (spec.poll && !spec.hub.empty())
    return MakeInvalidArgumentError("set either poll or a hub, not both");
  if (spec.poll_interval < absl::Milliseconds(10) || spec.poll_interval > absl::Hours(365 * 24)) {
    return MakeInvalidArgumentError("the poll interval must be between 10 ms and a year");
  }
  return ParseHeaderLines(spec.headers).status();
}

absl::Status CheckPublicUrl(const std::string& url) {
  return url.empty() ? absl::OkStatus() : CheckUrlPrefix(url);
}

absl::Status CheckUrlPrefix(const std::string& url) {
  const auto parsed = http::Url::Parse(url);
  if (!parsed.ok()) return parsed.status();
  if (parsed->credentials.empty() && url.find_first_of("?#") == url.npos) return absl::OkStatus();
  return absl::InvalidArgumentError("the URL must not have credentials, a query or a fragment");
}

absl::Status CheckNetwork(const std::string& network) {
  return http::AddressGuard::Create({network}).status();
}

absl::Status CheckSecretSize(const char* field_name, std::string_view secret) {
  constexpr size_t kSecretSizeLimit = 200;
  if (secret.size() < kSecretSizeLimit) return absl::OkStatus();
  return MakeInvalidArgumentError(
      absl::StrCat(field_name, " must be shorter than ", kSecretSizeLimit, " bytes"));
}

absl::Status MakeInvalidArgumentError(const std::string& message) {
  return wire::Error(wire::Reason::kInvalidArgument, message);
}

}  // namespace subgate::websub
