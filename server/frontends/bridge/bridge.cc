#include "server/frontends/bridge/bridge.h"

#include <algorithm>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"
#include "server/net/url.h"
#include "server/util/log.h"
#include "wire/text.h"

namespace subgate::bridges {
namespace {

// Errors contain text from the remote server, which may be unsafe in a log or a protobuf string.
std::string EscapeIfUnprintable(const std::string& text) {
  const bool printable = wire::IsUtf8(text) && std::ranges::none_of(text, absl::ascii_iscntrl);
  return printable ? text : absl::CHexEscape(text);
}

}  // namespace

Bridge::Bridge(Options options, Context context)
    : options_(std::move(options)),
      context_(std::move(context)),
      log_prefix_("the bridge " + wire::Quote(options_.GetName())),
      unrestricted_principal_(
          std::make_shared<Principal>(context_.broker, context_.environment, "", nullptr)) {}

absl::StatusOr<std::shared_ptr<Principal>> Bridge::GetPrincipal() const {
  if (options_.identity.empty()) return unrestricted_principal_;
  return context_.authenticator.FindPrincipal(ListenerType::kGrpc, options_.identity);
}

std::string Bridge::FormatHop(std::string_view remote_name) const {
  constexpr size_t kGatewayIdPrefixSize = 12;
  return absl::StrCat(context_.gateway_id.substr(0, kGatewayIdPrefixSize), "/", options_.GetName(),
                      "/", http::PercentEncode(remote_name, "-._~:"));
}

Bridge::Health Bridge::FindWorstHealth() const {
  Health worst;
  for (const auto& [component, health] : health_by_component_) {
    if (health.state > worst.state) worst = health;
  }
  return worst;
}

void Bridge::SetHealth(const void* component, Health health) {
  health.error = EscapeIfUnprintable(health.error);
  Health previous;
  Health current;
  {
    const Lock lock(mutex_);
    previous = FindWorstHealth();
    health_by_component_[component] = std::move(health);
    current = FindWorstHealth();
  }
  if (previous.state == current.state) return;
  if (current.state == State::kDown) {
    ++counters_.outages;
    Log(LogLevel::kWarning, log_prefix_, " is down and will retry: ", current.error);
  } else if (current.state == State::kUp) {
    Log(LogLevel::kInfo, log_prefix_, " to ", options_.GetServerAddress(), " is up");
  } else if (current.state == State::kStandby) {
    Log(LogLevel::kInfo, log_prefix_, " is on standby: another gateway holds its lease");
  }
}

Bridge::Health Bridge::GetHealth() const {
  const Lock lock(mutex_);
  Health health = FindWorstHealth();
  if (health.state != State::kDown) health.error = last_failure_;
  return health;
}

void Bridge::ReportFailedMessage(FailureReason reason, const std::string& description) {
  const std::string escaped = EscapeIfUnprintable(description);
  {
    const Lock lock(mutex_);
    last_failure_ = escaped;
  }
  failure_log_.Write(LogLevel::kWarning, log_prefix_, " cannot forward ", escaped);
  ++counters_.failed(reason);
}

}  // namespace subgate::bridges
