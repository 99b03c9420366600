#include "server/config/bridge_settings.h"

#include <algorithm>
#include <cstdlib>

#include "absl/strings/ascii.h"
#include "absl/strings/strip.h"
#include "server/config/bridge_factory.h"
#include "server/config/text_file.h"
#include "server/util/status_macros.h"
#include "wire/error.h"
#include "wire/subject.h"
#include "wire/text.h"

namespace subgate {
namespace {

// For fields that CheckLastBridge() or CheckLastRoute() validates, whose errors omit credentials.
absl::Status AcceptAnyText(const std::string&) { return absl::OkStatus(); }

Value BindName(std::string& variable, const char* kind) {
  return BindText(variable, "NAME",
                  [kind](const auto& name) { return wire::CheckName(kind, name); });
}

Fields BindRouteFields(bridges::Route& route) {
  return {
      {"channel", BindText(route.channel, "CHANNEL", AcceptAnyText)},
      {"topic", BindText(route.topic, "TOPIC", AcceptAnyText)},
      {"subject", BindText(route.subject, "PATTERN", wire::CheckPattern)},
      {"direction", BindChoice(route.direction, {"both", "in", "out"})},
      {"separator", BindText(route.separator, "TEXT", AcceptAnyText)},
      {"deduplicate", BindSwitch(route.deduplicate)},
      {"id_field", BindText(route.id_field, "NAME", AcceptAnyText)},
      {"group", BindName(route.group, "group")},
      {"start", BindChoice(route.from_earliest, {"latest", "earliest"})},
      {"subject_from", BindChoice(route.subject_from_key, {"header", "key"})},
      {"durable", BindName(route.durable, "durable")},
  };
}

Fields BindBridgeFields(bridges::Options& bridge) {
  const auto check_mechanism = [](const std::string& text) {
    const Value::Texts names = {"PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512"};
    return std::ranges::count(names, absl::AsciiStrToUpper(text)) > 0
               ? absl::OkStatus()
               : MakeValueError(text, "PLAIN, SCRAM-SHA-256 or SCRAM-SHA-512");
  };
  return {
      {"name", BindText(bridge.name, "NAME", AcceptAnyText)},
      {"redis", BindText(bridge.redis, "URL", AcceptAnyText)},
      {"kafka", BindText(bridge.kafka, "ADDRESSES", AcceptAnyText)},
      {"identity", BindName(bridge.identity, "identity")},
      {"username", BindText(bridge.username, "NAME", AcceptAnyText)},
      {"password_file", BindPath(bridge.password_file)},
      {"password_env", BindName(bridge.password_env, "variable")},
      {"sasl_mechanism", BindText(bridge.sasl_mechanism, "NAME", check_mechanism)},
      {"tls", BindSwitch(bridge.tls)},
      {"tls_ca", BindPath(bridge.tls_ca)},
      {"tls_cert", BindPath(bridge.tls_cert)},
      {"tls_key", BindPath(bridge.tls_key)},
      {"properties", BindRepeated(bridge.properties, "NAME=VALUE", AcceptAnyText)},
  };
}

absl::Status CheckBridgeRunnable(const bridges::Options& bridge) {
  SUBGATE_RETURN_IF_ERROR(CheckBridgeSupported(bridge));
  for (const std::string& path : {bridge.tls_ca, bridge.tls_cert, bridge.tls_key}) {
    if (!path.empty()) SUBGATE_RETURN_IF_ERROR(ReadTextFile(path).status());
  }
  return ReadBridgePassword(bridge).status();
}

}  // namespace

List BindBridgeList(std::vector<bridges::Options>& bridges) {
  List list = BindList("bridges", bridges, BindBridgeFields, bridges::CheckLastBridge);
  list.lists = [&bridges](size_t index) {
    return std::vector{
        BindList("routes", bridges[index].routes, BindRouteFields, bridges::CheckLastRoute)};
  };
  return list;
}

absl::StatusOr<std::string> ReadBridgePassword(const bridges::Options& bridge) {
  const std::string& source = bridge.password_file + bridge.password_env;
  if (source.empty()) return "";
  absl::StatusOr<std::string> text = "";
  if (!bridge.password_file.empty()) {
    text = ReadTextFile(source);
    SUBGATE_RETURN_IF_ERROR(text.status());
  } else if (const char* const value = std::getenv(source.c_str())) {
    text = value;
  }
  const absl::string_view password = absl::StripSuffix(absl::StripSuffix(*text, "\n"), "\r");
  if (!password.empty()) return std::string(password);
  return absl::InvalidArgumentError(wire::Quote(source) + " contains no password");
}

absl::Status CheckBridgesRunnable(const std::vector<bridges::Options>& bridges) {
  for (const bridges::Options& bridge : bridges) {
    if (const absl::Status status = CheckBridgeRunnable(bridge); !status.ok()) {
      return wire::WithPrefix("the bridge " + wire::Quote(bridge.GetName()) + ": ", status);
    }
  }
  return absl::OkStatus();
}

}  // namespace subgate
