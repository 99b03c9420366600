// Formats values for human-readable output.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "absl/time/time.h"

namespace subgate::cli {

// Both modes escape control characters and bytes that are not UTF-8.
enum class Escaping : uint8_t {
  kLines,  // Leaves line feeds and tabs unescaped.
  kOneLine,
};
void AppendEscaped(std::string_view text, Escaping escaping, std::string& out);
std::string EscapeLine(std::string_view text);

// Returns, for example, "1 message" or "2 messages".
std::string FormatCount(int64_t count, std::string_view noun);
std::string FormatBytes(int64_t bytes);
// Truncates `duration` to about three significant digits.
std::string FormatElapsed(absl::Duration duration);
// Formats `time` in UTC.
std::string FormatRfc3339(absl::Time time);
// Converts a protobuf enumerator such as "STATE_UP" to "up".
std::string FormatStateName(const std::string& enumerator);

using TableRows = std::vector<std::vector<std::string>>;

// Returns one line per row, with escaped cells in aligned columns.
std::string FormatTable(const TableRows& rows);

}  // namespace subgate::cli
