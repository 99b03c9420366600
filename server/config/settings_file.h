// The YAML file of --config.
#pragma once

#include <string>

#include "absl/status/status.h"
#include "server/config/schema.h"

namespace subgate {

// An error starts with `path` and, if it concerns one line, the line number.
absl::Status ReadSettingsFile(const std::string& path, const Schema& schema);

// Returns a file that sets every setting to its current value.
std::string FormatSettingsFile(const Schema& schema);

}  // namespace subgate
