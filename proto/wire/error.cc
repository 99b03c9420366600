#include "wire/error.h"

#include "absl/strings/cord.h"
#include "wire/text.h"

namespace subgate::wire {
namespace {

struct ReasonInfo {
  std::string_view name;
  absl::StatusCode code;
};

#define SUBGATE_REASON_INFO(enumerator, name, code) {name, absl::StatusCode::code},
constexpr ReasonInfo kReasonInfos[] = {SUBGATE_REASONS(SUBGATE_REASON_INFO)};
#define SUBGATE_REASON_VALUE(enumerator, name, code) Reason::enumerator,
constexpr Reason kReasons[] = {SUBGATE_REASONS(SUBGATE_REASON_VALUE)};

}  // namespace

std::span<const Reason> GetAllReasons() { return kReasons; }

std::string_view GetReasonName(Reason reason) {
  return kReasonInfos[static_cast<size_t>(reason)].name;
}

absl::Status Error(Reason reason, const std::string& message) {
  return WithReason({kReasonInfos[static_cast<size_t>(reason)].code, message},
                    GetReasonName(reason));
}

absl::Status WithReason(absl::Status status, std::string_view reason_name) {
  if (!reason_name.empty()) status.SetPayload(kReasonTrailer, absl::Cord(ToAbsl(reason_name)));
  return status;
}

absl::Status WithPrefix(const std::string& prefix, const absl::Status& status) {
  return WithReason({status.code(), prefix + std::string(status.message())}, ReasonOf(status));
}

std::string ReasonOf(const absl::Status& status) {
  return std::string(status.GetPayload(kReasonTrailer).value_or(absl::Cord()));
}

bool HasReason(const absl::Status& status, Reason reason) {
  return ReasonOf(status) == GetReasonName(reason);
}

}  // namespace subgate::wire
