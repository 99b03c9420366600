#include "server/util/log.h"

#include "spdlog/spdlog.h"

namespace subgate {

void WriteLog(LogLevel level, const std::string& line) {
  spdlog::log(
      static_cast<spdlog::level::level_enum>(spdlog::level::debug + static_cast<int>(level)), line);
}

}  // namespace subgate
