// Reads the settings from the command line, the environment and the file.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "server/config/settings.h"

namespace subgate {

struct Invocation {
  // Set for --help, --version and --check-config: the text to print instead of serving.
  std::optional<std::string> output;
  std::string config_path;
  Settings settings;
  Secrets secrets;
  std::vector<std::string> warnings;
};

// A flag overrides a variable, which overrides the file. The returned settings are valid.
absl::StatusOr<Invocation> ParseCommandLine(int argc, const char* const* argv);

}  // namespace subgate
