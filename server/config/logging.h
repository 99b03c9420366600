// Configures the log that server/util/log.h writes to.
#pragma once

#include <cstdint>

#include "server/util/log.h"

namespace subgate {

struct LogOptions {
  enum class Format : uint8_t { kText, kJson };
  Format format = Format::kText;
  LogLevel level = LogLevel::kInfo;
};

// Sends the log to standard error, one line per event. Call it before starting other threads.
void StartLogging(const LogOptions& options);

}  // namespace subgate
