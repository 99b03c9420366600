#include "wire/subject.h"

#include <cstdint>
#include <cstring>
#include <string>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "wire/error.h"
#include "wire/text.h"

namespace subgate::wire {
namespace {

// The fast path of CheckSubject(). Returns true if `subject` is valid and consists of visible ASCII
// without `*`, `>` or a leading `$`. It tests eight bytes at a time. Caching the result would not
// help, because every reply has a unique subject.
bool IsPlainSubject(std::string_view subject) {
  if (subject.empty() || subject.size() > kMaxSubjectSize || subject.front() == '.' ||
      subject.front() == '$' || subject.back() == '.') {
    return false;
  }
  constexpr uint64_t kLowBits = 0x0101010101010101;
  constexpr uint64_t kHighBits = 0x80 * kLowBits;
  // Sets the high bit of each invalid byte. The terms test, in order, for non-ASCII, DEL, white
  // space or a control character, `*`, `>` and consecutive dots. All but the first assume ASCII.
  const auto mark_invalid_bytes = [](uint64_t word) {
    const auto mark_equal_bytes = [word](uint64_t byte) {
      return ~((word ^ (byte * kLowBits)) + 0x7f * kLowBits);
    };
    const uint64_t dots = mark_equal_bytes('.') & kHighBits;
    return word | (word + kLowBits) | ~(word + (0x80 - '!') * kLowBits) | mark_equal_bytes('*') |
           mark_equal_bytes('>') | (dots & dots << 8);
  };
  uint64_t word = 'a' * kLowBits;
  if (subject.size() < sizeof word) {
    for (const char byte : subject) word = word << 8 | static_cast<uint8_t>(byte);
    return (mark_invalid_bytes(word) & kHighBits) == 0;
  }
  uint64_t marks = 0;
  // Words overlap by one byte, so that consecutive dots always share a word.
  for (size_t offset = 0; offset + sizeof word < subject.size(); offset += sizeof word - 1) {
    std::memcpy(&word, subject.data() + offset, sizeof word);
    marks |= mark_invalid_bytes(word);
  }
  std::memcpy(&word, subject.data() + subject.size() - sizeof word, sizeof word);
  return ((marks | mark_invalid_bytes(word)) & kHighBits) == 0;
}

// Returns a description of the size or character error in `text`, or empty if it is valid.
std::string FindTextError(std::string_view text, size_t max_size) {
  if (text.empty()) return "is empty";
  if (text.size() > max_size) {
    return absl::StrCat("has ", text.size(), " bytes; the limit is ", max_size);
  }
  if (!IsUtf8(text)) return "is not UTF-8";
  if (!IsVisible(text)) return "has white space or a control character; remove it";
  return "";
}

absl::Status MakeSubjectError(Reason reason, std::string_view subject, const std::string& error) {
  return Error(reason, absl::StrCat("subject ", Quote(subject), " ", error));
}

absl::Status CheckGrammar(std::string_view subject, bool allow_wildcards) {
  const auto make_error = [&](const std::string& error) {
    return MakeSubjectError(Reason::kInvalidSubject, subject, error);
  };
  if (const std::string error = FindTextError(subject, kMaxSubjectSize); !error.empty()) {
    return make_error(error);
  }
  bool after_tail_wildcard = false;
  for (const absl::string_view token : absl::StrSplit(ToAbsl(subject), '.')) {
    if (token.empty()) return make_error("has an empty token; put one dot between tokens");
    if (!allow_wildcards && (token == "*" || token == ">")) {
      return make_error("has a wildcard; only subscriptions may use * and >");
    }
    if (after_tail_wildcard)
      return make_error("has > before its last token; use * to match one token");
    after_tail_wildcard = token == ">";
  }
  return absl::OkStatus();
}

}  // namespace

absl::Status CheckSubject(std::string_view subject) {
  if (IsPlainSubject(subject)) return absl::OkStatus();
  if (subject.starts_with('$')) {
    return MakeSubjectError(Reason::kReservedSubject, subject,
                            "starts with $, which marks the system's subjects; choose another");
  }
  return CheckGrammar(subject, /*allow_wildcards=*/false);
}

absl::Status CheckPattern(std::string_view pattern) {
  if (IsInbox(pattern)) {
    return MakeSubjectError(
        Reason::kReservedSubject, pattern,
        "is a reply address, and replies reach only their requester; use Request");
  }
  if (pattern.starts_with('$') && pattern.substr(0, pattern.find('.')) != kEventsToken) {
    return MakeSubjectError(
        Reason::kReservedSubject, pattern,
        "starts with $; of the system's subjects, only $SUBGATE.> can be subscribed to");
  }
  return CheckGrammar(pattern, /*allow_wildcards=*/true);
}

absl::Status CheckName(std::string_view kind, std::string_view name) {
  const std::string error = FindTextError(name, kMaxNameSize);
  if (error.empty()) return absl::OkStatus();
  return Error(Reason::kInvalidArgument,
               absl::StrCat(ToAbsl(kind), " name ", Quote(name), " ", error));
}

}  // namespace subgate::wire
