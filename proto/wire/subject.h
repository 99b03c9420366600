// Validation of subjects, patterns and names.
#pragma once

#include <cstddef>
#include <string_view>

#include "absl/status/status.h"

namespace subgate::wire {

constexpr size_t kMaxSubjectSize = 1024;
constexpr size_t kMaxNameSize = 255;
constexpr std::string_view kInboxPrefix = "_INBOX.";
// The first token of the subjects of system events.
constexpr std::string_view kEventsToken = "$SUBGATE";

// Returns whether a subject or pattern is a reply address, whose first token is `_INBOX`.
inline bool IsInbox(std::string_view subject) {
  return subject.starts_with(kInboxPrefix) || subject == "_INBOX";
}

// A leading wildcard matches neither reply addresses nor system subjects.
inline bool IsHiddenFromWildcards(std::string_view subject) {
  return subject.starts_with('$') || IsInbox(subject);
}

// Returns OK if `subject` is valid for a client's publish.
absl::Status CheckSubject(std::string_view subject);

// Returns OK if `pattern` is valid for a client's subscription.
absl::Status CheckPattern(std::string_view pattern);

// Returns OK if `name` is a valid name. `kind`, such as "queue group", appears in the error.
absl::Status CheckName(std::string_view kind, std::string_view name);

}  // namespace subgate::wire
