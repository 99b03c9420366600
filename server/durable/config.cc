#include "server/durable/config.h"

#include <set>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "server/broker/subscription.h"
#include "server/util/status_macros.h"
#include "wire/error.h"
#include "wire/subject.h"
#include "wire/text.h"

namespace subgate::durable {
namespace {

absl::Status MakeInvalidConfigError(const std::string& text) {
  return wire::Error(wire::Reason::kInvalidArgument, text);
}

absl::Status CheckDuration(const char* name, absl::Duration value, absl::Duration minimum) {
  if (value >= minimum && value <= kMaxDuration) return absl::OkStatus();
  return MakeInvalidConfigError(absl::StrCat(name, " is ", absl::FormatDuration(value),
                                             "; it must be from ", absl::FormatDuration(minimum),
                                             " to 10 years"));
}

absl::Status MakeConflictError(const DurableConfig& existing, const std::string& difference) {
  return wire::Error(
      wire::Reason::kDurableConflict,
      absl::StrCat("the durable subscription ", wire::Quote(existing.name), " exists with ",
                   difference, "; use another name, or change it with `subgate durable update`"));
}

}  // namespace

absl::Status CheckConfig(const DurableConfig& config, const Limits& limits) {
  SUBGATE_RETURN_IF_ERROR(wire::CheckName("durable", config.name));
  if (!config.owner.empty()) SUBGATE_RETURN_IF_ERROR(wire::CheckName("owner", config.owner));
  if (config.patterns.empty())
    return MakeInvalidConfigError("a durable subscription needs at least one subject");
  SUBGATE_RETURN_IF_ERROR(CheckSubscribeOptions({.patterns = config.patterns}, limits));
  const absl::Duration zero = absl::ZeroDuration();
  SUBGATE_RETURN_IF_ERROR(CheckDuration("ack_wait", config.ack_wait, absl::Milliseconds(1)));
  SUBGATE_RETURN_IF_ERROR(CheckDuration("min_backoff", config.min_backoff, zero));
  SUBGATE_RETURN_IF_ERROR(CheckDuration("max_backoff", config.max_backoff, zero));
  SUBGATE_RETURN_IF_ERROR(CheckDuration("retention", config.retention, zero));
  if (config.min_backoff > config.max_backoff) {
    return MakeInvalidConfigError(absl::StrCat(
        "min_backoff (", absl::FormatDuration(config.min_backoff), ") is above max_backoff (",
        absl::FormatDuration(config.max_backoff), "); change either"));
  }
  if (config.max_attempts < 1) return MakeInvalidConfigError("max_attempts must be 1 or more");
  if (config.max_backlog_bytes < 1)
    return MakeInvalidConfigError("max_backlog_bytes must be 1 or more");
  return absl::OkStatus();
}

absl::StatusOr<DurableConfig> ApplyConfigEdit(const DurableConfig& config,
                                              const std::function<void(DurableConfig&)>& edit,
                                              const Limits& limits) {
  DurableConfig edited = config;
  edit(edited);
  edited.name = config.name;
  edited.callback = config.callback;
  SUBGATE_RETURN_IF_ERROR(CheckConfig(edited, limits));
  return edited;
}

absl::Status CheckSamePatterns(const DurableConfig& existing,
                               const std::vector<std::string>& requested) {
  if (std::set(existing.patterns.begin(), existing.patterns.end()) ==
      std::set(requested.begin(), requested.end())) {
    return absl::OkStatus();
  }
  return MakeConflictError(existing,
                           "the subjects " + wire::Quote(absl::StrJoin(existing.patterns, " ")));
}

absl::Status CheckSameConfig(const DurableConfig& existing, DurableConfig requested) {
  SUBGATE_RETURN_IF_ERROR(CheckSamePatterns(existing, requested.patterns));
  requested.patterns = existing.patterns;
  return requested == existing ? absl::OkStatus() : MakeConflictError(existing, "other settings");
}

absl::Status CheckOwner(const DurableConfig& config,
                        std::optional<std::string_view> required_owner) {
  if (!required_owner) return absl::OkStatus();
  if (!config.owner.empty() && config.owner == *required_owner) return absl::OkStatus();
  return wire::Error(wire::Reason::kPermissionDenied,
                     absl::StrCat("the durable subscription ", wire::Quote(config.name),
                                  " is not owned by ", wire::Quote(*required_owner)));
}

}  // namespace subgate::durable
