// Reads the settings file and the small files that it names.
#pragma once

#include <string>

#include "absl/status/statusor.h"

namespace subgate {

// Removes a leading UTF-8 byte order mark and normalizes line breaks. The error names the path and
// the cause.
absl::StatusOr<std::string> ReadTextFile(const std::string& path);

}  // namespace subgate
