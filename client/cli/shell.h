// Runs the command of `reply --command`.
#pragma once

#include <string>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "subgate/types.h"

namespace subgate::cli {

// Returns the standard output of `command`, which receives the request's data on standard input and
// its subject in SUBGATE_SUBJECT. After `timeout`, its process group is killed.
absl::StatusOr<std::string> RunShellCommand(const std::string& command,
                                            const client::Message& request, absl::Duration timeout);

}  // namespace subgate::cli
