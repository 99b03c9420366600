// Writes to the process's log. Cheaper to compile than spdlog's headers, which only log.cc needs.
#pragma once

#include <cstdint>
#include <string>

#include "absl/strings/str_cat.h"

namespace subgate {

enum class LogLevel : uint8_t { kDebug, kInfo, kWarning, kError };

// Users' text in `line` goes through wire::Quote(). Thread-safe.
void WriteLog(LogLevel level, const std::string& line);

template <typename... Parts>
void Log(LogLevel level, const Parts&... parts) {
  WriteLog(level, absl::StrCat(parts...));
}

}  // namespace subgate
