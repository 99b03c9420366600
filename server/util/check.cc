#include "server/util/check.h"

#include <cstdlib>

#include "server/util/log.h"

namespace subgate {

void AbortOnFailedCheck(const char* condition, std::source_location location) {
  Log(LogLevel::kError, "internal error: check failed at ", location.file_name(), ":",
      location.line(), ": ", condition);
  std::abort();
}

}  // namespace subgate
