// Access to the stable error reason of a status. docs/errors.md lists the reasons.
#pragma once

#include <string>

#include "absl/status/status.h"

namespace subgate::wire {

// Returns the name of the reason, such as "NO_RESPONDERS", or empty if `status` has none.
std::string ReasonOf(const absl::Status& status);

}  // namespace subgate::wire
