#include "server/frontends/bridge/options.h"

#include <algorithm>
#include <span>
#include <tuple>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "server/frontends/bridge/name_map.h"
#include "server/net/url.h"
#include "server/util/status_macros.h"
#include "wire/error.h"
#include "wire/subject.h"
#include "wire/text.h"

namespace subgate::bridges {
namespace {

using wire::Quote;

template <typename... Parts>
absl::Status MakeSettingError(const Parts&... parts) {
  return absl::InvalidArgumentError(absl::StrCat(parts...));
}

// Applies Kafka's rule for topic names: letters, digits and `._-`.
bool IsPlainName(const std::string& name, size_t max_size) {
  const auto is_allowed = [](char c) {
    return absl::ascii_isalnum(c) || absl::StrContains("._-", c);
  };
  return name.size() <= max_size && name != "." && name != ".." &&
         std::ranges::all_of(name, is_allowed);
}

// Fails if any of `keys`, pairs of a name and whether it is set, is set. They belong to `scope`.
absl::Status CheckUnset(std::initializer_list<std::pair<const char*, bool>> keys,
                        const char* scope) {
  for (const auto& [key, is_set] : keys) {
    if (is_set) return MakeSettingError(key, " is only for ", scope, "; remove it");
  }
  return absl::OkStatus();
}

absl::Status CheckChannelRoute(const Route& route) {
  SUBGATE_RETURN_IF_ERROR(CheckUnset({{"group", !route.group.empty()},
                                      {"start", route.from_earliest},
                                      {"subject_from", route.subject_from_key},
                                      {"durable", !route.durable.empty()}},
                                     "a route with a topic"));
  SUBGATE_RETURN_IF_ERROR(CheckUnset({{"deduplicate", route.deduplicate && !route.is_inbound()},
                                      {"id_field", !route.id_field.empty() && !route.is_inbound()}},
                                     "an inbound route"));
  return NameMap::CheckRoute(route);
}

absl::Status CheckTopicRoute(const Route& route) {
  constexpr size_t kMaxTopicSize = 249;
  if (!IsPlainName(route.topic, kMaxTopicSize)) {
    return MakeSettingError(Quote(route.topic),
                            " is not a topic name of up to 249 letters, digits and ._-");
  }
  SUBGATE_RETURN_IF_ERROR(CheckUnset({{"separator", !route.separator.empty()},
                                      {"deduplicate", route.deduplicate},
                                      {"id_field", !route.id_field.empty()}},
                                     "a route with a channel"));
  if (!route.is_outbound()) {
    SUBGATE_RETURN_IF_ERROR(CheckUnset({{"durable", !route.durable.empty()}}, "an outbound route"));
  }
  if (!route.is_inbound()) {
    return CheckUnset({{"group", !route.group.empty()},
                       {"start", route.from_earliest},
                       {"subject_from", route.subject_from_key}},
                      "an inbound route");
  }
  if (route.group.empty()) {
    return MakeSettingError(
        "a route from the topic ", Quote(route.topic), " needs a group: a consumer ",
        "group that nothing else uses. To only write to it, set direction: out");
  }
  if (route.subject_from_key && NameTemplate::FromPattern(route.subject).wildcard_count() != 1) {
    return MakeSettingError(
        "with subject_from: key, the subject needs one wildcard for the key to fill");
  }
  return absl::OkStatus();
}

absl::Status CheckRedisBridge(const Options& bridge) {
  const absl::StatusOr<RedisUrl> url = RedisUrl::Parse(bridge.redis);
  SUBGATE_RETURN_IF_ERROR(url.status());
  if (!url->tls && (bridge.tls || !bridge.tls_ca.empty() || !bridge.tls_cert.empty())) {
    return MakeSettingError("for TLS, the URL must start with rediss://");
  }
  if (!url->password.empty() && !(bridge.password_file.empty() && bridge.password_env.empty())) {
    return MakeSettingError("the URL has a password already; remove one of the two");
  }
  return CheckUnset({{"sasl_mechanism", !bridge.sasl_mechanism.empty()},
                     {"properties", !bridge.properties.empty()}},
                    "Kafka");
}

absl::Status CheckKafkaBridge(const Options& bridge) {
  for (const absl::string_view address : absl::StrSplit(bridge.kafka, ',')) {
    const auto url = http::Url::Parse(absl::StrCat("http://", absl::StripAsciiWhitespace(address)));
    if (!url.ok() || address.find_first_of("/@?#") != absl::string_view::npos) {
      return MakeSettingError("kafka takes HOST:PORT, or a comma-separated list of them");
    }
  }
  const bool has_password = !bridge.password_file.empty() || !bridge.password_env.empty();
  if (bridge.username.empty() == has_password ||
      (!bridge.sasl_mechanism.empty() && !has_password)) {
    return MakeSettingError("SASL needs both a username and a password_file or password_env");
  }
  for (const Route& route : bridge.routes) {
    if (route.is_outbound())
      SUBGATE_RETURN_IF_ERROR(wire::CheckName("durable", bridge.GetDurableName(route)));
  }
  return absl::OkStatus();
}

// Two sources in one group, or two sinks on one durable, would each receive only some messages.
absl::Status CheckNoConflict(const Options& bridge, const Route& route,
                             const Options& other_bridge) {
  for (const Route& other_route : other_bridge.routes) {
    if (&other_route == &route || other_route.topic.empty()) continue;
    if (route.is_inbound() && other_route.is_inbound() && bridge.kafka == other_bridge.kafka &&
        route.topic == other_route.topic && route.group == other_route.group) {
      return MakeSettingError("two routes read ", Quote(route.topic), " as the group ",
                              Quote(route.group), "; give each a different group");
    }
    if (route.is_outbound() && other_route.is_outbound() &&
        bridge.GetDurableName(route) == other_bridge.GetDurableName(other_route) &&
        (&bridge != &other_bridge || route.topic != other_route.topic)) {
      return MakeSettingError("two topics are fed by the durable ",
                              Quote(bridge.GetDurableName(route)),
                              "; give each a different durable");
    }
  }
  return absl::OkStatus();
}

}  // namespace

std::string Options::GetServerAddress() const {
  return is_kafka() ? kafka : RedisUrl::Parse(redis)->redacted;
}

absl::StatusOr<RedisUrl> RedisUrl::Parse(const std::string& text) {
  constexpr uint16_t kDefaultPort = 6379;
  constexpr std::string_view kScheme = "redis";
  // A Redis URL differs from an HTTP URL only in its scheme and its default port.
  const absl::StatusOr<http::Url> url =
      http::Url::Parse(text.starts_with(kScheme) ? "http" + text.substr(kScheme.size()) : "");
  // The path may be a database number, which is ignored: all databases share the channels.
  if (!url.ok() || url->target.find_first_not_of("0123456789", 1) != std::string::npos) {
    return MakeSettingError(
        "redis takes a URL such as redis://HOST:6379 or rediss://USER:PASSWORD@HOST; ",
        "percent-encode any of @:/?# in a password");
  }
  const bool has_port = url->authority.ends_with(absl::StrCat(":", url->port));
  RedisUrl parsed = {.tls = url->https,
                     .host = url->host,
                     .port = has_port ? url->port : kDefaultPort,
                     .redacted = (url->https ? "rediss://" : "redis://") + url->authority};
  std::tie(parsed.username, parsed.password) = std::pair<std::string, std::string>(
      absl::StrSplit(url->credentials, absl::MaxSplits(':', 1)));
  return parsed;
}

absl::Status CheckLastRoute(const std::vector<Route>& routes) {
  const Route& route = routes.back();
  if (route.channel.empty() == route.topic.empty()) {
    return MakeSettingError("a route needs either a channel, for Redis, or a topic, for Kafka");
  }
  if (route.subject.empty()) return MakeSettingError("this route needs a subject");
  if (route.is_inbound() && wire::IsHiddenFromWildcards(route.subject)) {
    return MakeSettingError("only the gateway publishes on ", Quote(route.subject),
                            "; set direction: out");
  }
  return route.topic.empty() ? CheckChannelRoute(route) : CheckTopicRoute(route);
}

absl::Status CheckLastBridge(const std::vector<Options>& bridges) {
  constexpr size_t kMaxNameSize = 64;
  const Options& bridge = bridges.back();
  if (bridge.redis.empty() == bridge.kafka.empty()) {
    return MakeSettingError(
        "a bridge needs either redis, a URL, or kafka, the addresses of brokers");
  }
  if (!IsPlainName(bridge.name, kMaxNameSize)) {
    return MakeSettingError(Quote(bridge.name),
                            " is not a name of up to 64 letters, digits and ._-");
  }
  if (std::ranges::count(bridges, bridge.GetName(), &Options::GetName) > 1) {
    return MakeSettingError("two bridges are called ", Quote(bridge.GetName()),
                            "; give each a name");
  }
  if (bridge.routes.empty()) return MakeSettingError("this bridge needs routes");
  if (!bridge.password_file.empty() && !bridge.password_env.empty()) {
    return MakeSettingError("give password_file or password_env, not both");
  }
  if (bridge.tls_cert.empty() != bridge.tls_key.empty()) {
    return MakeSettingError("a client certificate needs both tls_cert and tls_key");
  }
  for (const Route& route : bridge.routes) {
    if (route.topic.empty() == bridge.is_kafka()) {
      return MakeSettingError(
          "each route of a Redis bridge needs a channel, and of a Kafka bridge a topic");
    }
    if (!bridge.is_kafka()) continue;
    for (const Options& other_bridge : bridges)
      SUBGATE_RETURN_IF_ERROR(CheckNoConflict(bridge, route, other_bridge));
  }
  return bridge.is_kafka() ? CheckKafkaBridge(bridge) : CheckRedisBridge(bridge);
}

}  // namespace subgate::bridges
