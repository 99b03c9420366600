// The memory that patterns use in a SubjectTrie, and the error for a full table.
#pragma once

#include <algorithm>
#include <span>
#include <string>

#include "absl/strings/str_cat.h"
#include "wire/error.h"

namespace subgate {

// Returns an upper bound, which assumes that no two patterns share a trie node. A token takes two
// bytes in a request and about 256 in the trie, so limiting the request's size is not enough.
inline size_t EstimatePatternMemory(std::span<const std::string> patterns) {
  constexpr size_t kNodeBytes = 256;
  size_t bytes = 0;
  for (const std::string& pattern : patterns) {
    bytes += 3 * pattern.size() + kNodeBytes * (1 + std::ranges::count(pattern, '.'));
  }
  return bytes;
}

// Returns the error for a table that would exceed `limit` bytes.
inline absl::Status MakeTableFullError(const char* table_name, size_t limit, const char* remedy) {
  return wire::Error(
      wire::Reason::kLimitReached,
      absl::StrCat("the gateway's table of ", table_name, " would exceed its limit of ", limit,
                   " bytes; ", remedy, ", or raise --table-memory"));
}

}  // namespace subgate
