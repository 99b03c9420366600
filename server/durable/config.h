// Validation and comparison of a durable's settings.
#pragma once

#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "server/broker/durables.h"
#include "server/broker/limits.h"

namespace subgate::durable {

// The maximum of every duration in a DurableConfig or an AckChange.
constexpr absl::Duration kMaxDuration = absl::Hours(24 * 3650);

absl::Status CheckConfig(const DurableConfig& config, const Limits& limits);

// Returns a copy of `config` with `edit` applied, if that is valid. Changes to `name` and
// `callback` are ignored.
absl::StatusOr<DurableConfig> ApplyConfigEdit(const DurableConfig& config,
                                              const std::function<void(DurableConfig&)>& edit,
                                              const Limits& limits);

// Returns DURABLE_CONFLICT unless `requested` has the patterns of `existing`, in any order.
absl::Status CheckSamePatterns(const DurableConfig& existing,
                               const std::vector<std::string>& requested);
// Like CheckSamePatterns(), but it also compares the other settings.
absl::Status CheckSameConfig(const DurableConfig& existing, DurableConfig requested);

// Returns PERMISSION_DENIED if `required_owner` is set, unless it is the non-empty `config.owner`.
absl::Status CheckOwner(const DurableConfig& config,
                        std::optional<std::string_view> required_owner);

}  // namespace subgate::durable
