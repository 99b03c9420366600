#include "wire/text.h"

#include <utf8.h>

#include <cstdint>

#include "absl/strings/escaping.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"

namespace subgate::wire {
namespace {

bool IsInvisible(uint32_t code_point) {
  return code_point <= 0x20 || (code_point >= 0x7f && code_point <= 0xa0) || code_point == 0x1680 ||
         (code_point >= 0x2000 && code_point <= 0x200a) || code_point == 0x2028 ||
         code_point == 0x2029 || code_point == 0x202f || code_point == 0x205f ||
         code_point == 0x3000;
}

}  // namespace

bool internal::IsUtf8Slow(std::string_view text) {
  return utf8::is_valid(text.begin(), text.end());
}

bool IsVisible(std::string_view text) {
  if (!IsUtf8(text)) return false;
  for (const char* position = text.data(); position != text.data() + text.size();) {
    if (IsInvisible(utf8::unchecked::next(position))) return false;
  }
  return true;
}

std::string_view TruncateUtf8(std::string_view text, size_t max_bytes) {
  if (text.size() <= max_bytes) return text;
  const auto is_continuation_byte = [](char byte) { return (byte & 0xc0) == 0x80; };
  size_t size = max_bytes;
  while (size > 0 && is_continuation_byte(text[size])) --size;
  return text.substr(0, size);
}

std::string Quote(std::string_view text) {
  constexpr size_t kMaxQuotedSize = 120;
  if (!IsUtf8(text.substr(0, 16 * kMaxQuotedSize))) {
    return absl::StrCat("\"", absl::CHexEscape(ToAbsl(text.substr(0, kMaxQuotedSize))),
                        text.size() > kMaxQuotedSize ? "...\"" : "\"");
  }
  std::string quoted = "\"";
  const char* position = text.data();
  const char* const end = position + text.size();
  while (position != end && quoted.size() <= kMaxQuotedSize) {
    const char* const start = position;
    const uint32_t code_point = utf8::unchecked::next(position);
    if (code_point < 0x80) {
      quoted += code_point == '\'' ? "'" : absl::CHexEscape(absl::string_view(start, 1));
    } else if (IsInvisible(code_point)) {
      absl::StrAppendFormat(&quoted, "\\u%04x", code_point);
    } else {
      quoted.append(start, position);
    }
  }
  return quoted + (position != end ? "...\"" : "\"");
}

}  // namespace subgate::wire
