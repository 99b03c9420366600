// Error propagation for functions that return absl::Status or absl::StatusOr.
#pragma once

#include "absl/status/status.h"

#define SUBGATE_RETURN_IF_ERROR(expression)                     \
  do {                                                          \
    if (absl::Status failure_ = (expression); !failure_.ok()) { \
      return failure_;                                          \
    }                                                           \
  } while (false)
