// Validates, truncates and quotes untrusted text.
#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <string>
#include <string_view>

#include "absl/strings/string_view.h"

namespace subgate::wire {
namespace internal {

template <typename Word>
uint64_t LoadUnaligned(const char* address) {
  Word word = 0;
  std::memcpy(&word, address, sizeof word);
  return word;
}

bool IsUtf8Slow(std::string_view text);

}  // namespace internal

// Runs for every header and id, so it reads a word at a time. The last word may overlap.
inline bool IsAscii(std::string_view text) {
  using internal::LoadUnaligned;
  const char* position = text.data();
  const char* const end = position + text.size();
  uint64_t bits = 0;
  if (text.size() >= 8) {
    for (; end - position > 8; position += 8) bits |= LoadUnaligned<uint64_t>(position);
    bits |= LoadUnaligned<uint64_t>(end - 8);
  } else if (text.size() >= 4) {
    bits = LoadUnaligned<uint32_t>(position) | LoadUnaligned<uint32_t>(end - 4);
  } else {
    for (; position != end; ++position) bits |= LoadUnaligned<uint8_t>(position);
  }
  return (bits & 0x8080808080808080) == 0;
}

inline bool IsUtf8(std::string_view text) { return IsAscii(text) || internal::IsUtf8Slow(text); }

// Returns whether `text` is UTF-8 without Unicode white space or control characters.
bool IsVisible(std::string_view text);

// Returns the longest prefix of UTF-8 `text` that has at most `max_bytes` and ends on a code point
// boundary.
std::string_view TruncateUtf8(std::string_view text, size_t max_bytes);

// Returns `text` in double quotes, truncated and escaped for use in an error or a log line.
std::string Quote(std::string_view text);

// In Debian's abseil, absl::string_view is a distinct type from std::string_view.
inline absl::string_view ToAbsl(std::string_view text) { return {text.data(), text.size()}; }
inline std::string_view ToStd(absl::string_view text) { return {text.data(), text.size()}; }

}  // namespace subgate::wire
