// The date format of HTTP headers.
#pragma once

#include <optional>
#include <string_view>

#include "absl/time/time.h"
#include "wire/text.h"

namespace subgate::http {

constexpr char kHttpDateFormat[] = "%a, %d %b %Y %H:%M:%S GMT";

// Parses a date such as `Sun, 06 Nov 1994 08:49:37 GMT`.
inline std::optional<absl::Time> ParseHttpDate(std::string_view text) {
  absl::Time time;
  if (!absl::ParseTime(kHttpDateFormat, wire::ToAbsl(text), &time, nullptr)) {
    return std::nullopt;
  }
  return time;
}

}  // namespace subgate::http
