// Subjects, patterns and reply addresses, against a plain reading of the grammar. An input is a
// subject and patterns, one a line.
#include <algorithm>
#include <set>

#include "absl/strings/str_split.h"
#include "server/router/inbox.h"
#include "server/router/patterns.h"
#include "tests/fuzz/entry.h"

namespace subgate {
namespace {

using Texts = std::vector<std::string>;

bool IsGrammatical(const std::string& text, bool wildcards) {
  const Texts tokens = absl::StrSplit(text, '.');
  const auto has = [&](const char* token) { return std::ranges::count(tokens, token) > 0; };
  if (text.size() > wire::kMaxSubjectSize || !wire::IsVisible(text) || has("")) return false;
  if (!wildcards) return !text.starts_with('$') && !has("*") && !has(">");
  return tokens[0] != "_INBOX" && (!text.starts_with('$') || tokens[0] == "$SUBGATE") &&
         std::count(tokens.begin(), tokens.end() - 1, ">") == 0;
}

bool Matches(const std::string& pattern, const std::string& subject) {
  const Texts pattern_tokens = absl::StrSplit(pattern, '.');
  const Texts subject_tokens = absl::StrSplit(subject, '.');
  if (subject_tokens[0] == "_INBOX") return false;
  for (size_t i = 0; i < std::min(pattern_tokens.size(), subject_tokens.size()); ++i) {
    if (pattern_tokens[i] == ">") return true;
    if (pattern_tokens[i] != "*" && pattern_tokens[i] != subject_tokens[i]) return false;
  }
  return pattern_tokens.size() == subject_tokens.size();
}

void CheckLine(const std::string& line) {
  ASSERT_EQ(wire::CheckSubject(line).ok(), IsGrammatical(line, false));
  ASSERT_EQ(wire::CheckPattern(line).ok(), IsGrammatical(line, true));
  const std::string quoted = wire::Quote(line);
  ASSERT_TRUE(wire::IsUtf8(quoted));
  ASSERT_TRUE(std::ranges::none_of(quoted, absl::ascii_iscntrl));
  if (const auto inbox = router::Inbox::Parse(line, "_INBOX.")) {
    std::string written(line.size(), 0);
    inbox->Write(written.data(), "_INBOX.");
    ASSERT_EQ(written, line);
  }
}

void CheckMatching(const std::string& subject, const std::set<std::string>& patterns) {
  SubjectTrie<std::string> trie;
  std::multiset<std::string> expected;
  for (const std::string& pattern : patterns) {
    trie[pattern] = pattern;
    const bool matches = Matches(pattern, subject);
    if (matches) expected.insert(pattern);
    ASSERT_EQ(Covers(pattern, subject), matches);
    ASSERT_EQ(Overlaps(pattern, subject), matches);
  }
  std::multiset<std::string> found;
  trie.Match(subject, [&](const std::string& pattern) { found.insert(pattern); });
  ASSERT_EQ(found, expected);
  for (const std::string& pattern : patterns) trie.Erase(pattern);
  ASSERT_TRUE(trie.empty());
}

}  // namespace

void Fuzz(std::string_view input) {
  const Texts lines = absl::StrSplit(wire::ToAbsl(input), absl::MaxSplits('\n', 8));
  std::set<std::string> patterns;
  for (const std::string& line : lines) {
    CheckLine(line);
    if (wire::CheckPattern(line).ok()) patterns.insert(line);
  }
  if (!lines.empty() && wire::CheckSubject(lines[0]).ok()) CheckMatching(lines[0], patterns);
}

}  // namespace subgate
