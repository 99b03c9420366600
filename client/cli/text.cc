#include "client/cli/text.h"

#include <utf8.h>

#include <algorithm>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "wire/text.h"

namespace subgate::cli {
namespace {

// Returns the length of the prefix of `text` that is printable ASCII.
size_t CountPrintablePrefix(std::string_view text) {
  const auto is_unprintable = [](char byte) {
    return static_cast<uint8_t>(static_cast<uint8_t>(byte - ' ') > '~' - ' ');
  };
  constexpr size_t kBlockSize = 16;  // The compiler vectorizes the inner loop.
  size_t size = 0;
  for (; size + kBlockSize <= text.size(); size += kBlockSize) {
    uint8_t found = 0;
    for (size_t i = 0; i < kBlockSize; ++i) found |= is_unprintable(text[size + i]);
    if (found != 0) break;
  }
  while (size < text.size() && is_unprintable(text[size]) == 0) ++size;
  return size;
}

// Returns the size of the first character of `text`, or 0 if it is not valid UTF-8.
size_t GetCharacterSize(std::string_view text) {
  for (size_t size = 1; size <= std::min<size_t>(text.size(), 4); ++size) {
    if (utf8::is_valid(text.begin(), text.begin() + size)) return size;
  }
  return 0;
}

// Appends the first character or invalid byte of `text`, and returns its size in `text`.
size_t AppendEscapedCharacter(std::string_view text, Escaping escaping, std::string& out) {
  const size_t size = GetCharacterSize(text);
  if (size == 0) {
    absl::StrAppendFormat(&out, "\\x%02x", static_cast<uint8_t>(text.front()));
    return 1;
  }
  const uint32_t code_point = utf8::unchecked::peek_next(text.begin());
  if (code_point == '\n' || code_point == '\t') {
    const char* const escaped = code_point == '\n' ? "\\n" : "\\t";
    out += escaping == Escaping::kLines ? text.substr(0, 1) : escaped;
  } else if (code_point == '\r') {
    out += "\\r";
  } else if (code_point < 0x80) {
    absl::StrAppendFormat(&out, "\\x%02x", code_point);
  } else if (code_point < 0xa0) {
    absl::StrAppendFormat(&out, "\\u%04x", code_point);
  } else {
    out += text.substr(0, size);
  }
  return size;
}

size_t CountCodePoints(std::string_view text) {
  return utf8::unchecked::distance(text.begin(), text.end());
}

}  // namespace

void AppendEscaped(std::string_view text, Escaping escaping, std::string& out) {
  while (!text.empty()) {
    size_t size = CountPrintablePrefix(text);
    if (size > 0) {
      out += text.substr(0, size);
    } else {
      size = AppendEscapedCharacter(text, escaping, out);
    }
    text.remove_prefix(size);
  }
}

std::string EscapeLine(std::string_view text) {
  std::string line;
  AppendEscaped(text, Escaping::kOneLine, line);
  return line;
}

std::string FormatCount(int64_t count, std::string_view noun) {
  return absl::StrCat(count, " ", wire::ToAbsl(noun), count == 1 ? "" : "s");
}

std::string FormatBytes(int64_t bytes) {
  if (bytes < 1024) return absl::StrCat(bytes, " B");
  double size = static_cast<double>(bytes) / 1024;
  const char* prefix = "KMGTPE";
  while (size >= 1024) {
    size /= 1024;
    ++prefix;
  }
  return absl::StrFormat("%.1f %ciB", size, *prefix);
}

std::string FormatElapsed(absl::Duration duration) {
  absl::Duration unit = absl::Nanoseconds(1);
  while (unit < absl::Seconds(1) && duration >= 1000 * unit) unit *= 10;
  return absl::FormatDuration(absl::Trunc(duration, unit));
}

std::string FormatRfc3339(absl::Time time) {
  return absl::FormatTime("%Y-%m-%dT%H:%M:%E*SZ", time, absl::UTCTimeZone());
}

std::string FormatStateName(const std::string& enumerator) {
  return absl::AsciiStrToLower(enumerator.substr(enumerator.find('_') + 1));
}

std::string FormatTable(const TableRows& rows) {
  std::vector<size_t> widths;
  for (const auto& row : rows) {
    widths.resize(std::max(widths.size(), row.size()));
    for (size_t i = 0; i < row.size(); ++i)
      widths[i] = std::max(widths[i], CountCodePoints(EscapeLine(row[i])));
  }
  std::string table;
  for (const auto& row : rows) {
    for (size_t i = 0; i < row.size(); ++i) {
      const std::string cell = EscapeLine(row[i]);
      table += cell;
      if (i + 1 < row.size()) table.append(widths[i] - CountCodePoints(cell) + 2, ' ');
    }
    table += '\n';
  }
  return table;
}

}  // namespace subgate::cli
