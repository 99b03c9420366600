// Exponential backoff with jitter.
#pragma once

#include <algorithm>
#include <cmath>

#include "absl/time/time.h"
#include "server/util/random.h"

namespace subgate {

// Returns `min` * 2^(`failures` - 1), capped at `max`, and reduced by up to 20% at random.
inline absl::Duration ComputeBackoff(int failures, absl::Duration min, absl::Duration max) {
  const absl::Duration doubled = min * std::exp2(std::clamp(failures - 1, 0, 64));
  return std::min(doubled, max) *
         (1 - 0.2 * std::ldexp(static_cast<double>(GenerateSecureRandom()), -64));
}

}  // namespace subgate
