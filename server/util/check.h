// Assertions for the server's own invariants. Bad input is never a reason to assert: it gets an
// absl::Status.
#pragma once

#include <source_location>

namespace subgate {

// Logs `condition` with its location and aborts the process.
[[noreturn]] void AbortOnFailedCheck(
    const char* condition, std::source_location location = std::source_location::current());

#ifdef SUBGATE_DEBUG_CHECKS
constexpr bool kDebugChecksEnabled = true;
#else
constexpr bool kDebugChecksEnabled = false;
#endif

}  // namespace subgate

// Aborts if `condition` is false, in every build.
#define SUBGATE_CHECK(condition)                 \
  do {                                           \
    if (!(condition)) [[unlikely]] {             \
      ::subgate::AbortOnFailedCheck(#condition); \
    }                                            \
  } while (false)

// The same, but evaluated only in the sanitizer and development builds. Use it for checks that run
// once per message or take more than constant time.
#define SUBGATE_DCHECK(condition)                                           \
  do {                                                                      \
    if constexpr (::subgate::kDebugChecksEnabled) SUBGATE_CHECK(condition); \
  } while (false)
