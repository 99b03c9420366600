// Reads message bodies from standard input.
#pragma once

#include <cstddef>
#include <functional>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"

namespace subgate::cli {

// The size limit of one body. The gateway's limit is usually much lower.
constexpr size_t kMaxInputBytes = size_t{64} << 20;

// Appends the result of one read() to `bytes`, and returns false at end of file. `description`
// names the input in errors.
absl::StatusOr<bool> ReadChunk(int descriptor, const char* description, std::string& bytes);

absl::StatusOr<std::string> ReadStandardInput();

// Calls `visit` for each line as it arrives, without its LF or CRLF, until `visit` fails. Skips
// empty lines and a byte order mark.
absl::Status ForEachInputLine(const std::function<absl::Status(std::string_view)>& visit);

}  // namespace subgate::cli
