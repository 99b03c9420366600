// The schema of the `bridges` setting, and the checks of the files that it refers to.
#pragma once

#include <string>
#include <vector>

#include "server/config/schema.h"
#include "server/frontends/bridge/options.h"

namespace subgate {

List BindBridgeList(std::vector<bridges::Options>& bridges);

// Reads `password_file` or `password_env` and strips a final line break. Returns an empty string if
// neither is set. An error never contains the password.
absl::StatusOr<std::string> ReadBridgePassword(const bridges::Options& bridge);

// Fails if this build does not support one of `bridges`, or cannot read a file that it names.
absl::Status CheckBridgesRunnable(const std::vector<bridges::Options>& bridges);

}  // namespace subgate
