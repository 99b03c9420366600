// Compares valid patterns with each other, by whole tokens. A subject is a pattern too.
#pragma once

#include <algorithm>
#include <string>
#include <string_view>
#include <vector>

#include "server/router/subject_trie.h"

namespace subgate {

// Whether `outer_pattern` matches every subject that `inner_pattern` does.
inline bool Covers(std::string_view outer_pattern, std::string_view inner_pattern) {
  if (outer_pattern.ends_with(".>") &&
      inner_pattern.starts_with(outer_pattern.substr(0, outer_pattern.size() - 1)))
    return true;
  for (bool hidden = wire::IsHiddenFromWildcards(inner_pattern);
       !outer_pattern.empty() && !inner_pattern.empty(); hidden = false) {
    const std::string_view outer = PopToken(outer_pattern);
    if (outer == ">") return !hidden;
    const std::string_view inner = PopToken(inner_pattern);
    if (outer == "*" ? hidden || inner == ">" : outer != inner) return false;
  }
  return outer_pattern.empty() && inner_pattern.empty();
}

// A cheap necessary condition for Covers(), which compares the lengths and the first and last
// bytes.
inline bool MightCover(std::string_view outer_pattern, std::string_view inner_pattern) {
  const auto is_compatible = [](char outer, char inner) {
    return outer == inner || outer == '*' || outer == '>';
  };
  return inner_pattern.size() >= outer_pattern.size() &&
         is_compatible(outer_pattern.front(), inner_pattern.front()) &&
         is_compatible(outer_pattern.back(), inner_pattern.back());
}

// Whether some subject matches both.
inline bool Overlaps(std::string_view one, std::string_view other) {
  if (wire::IsHiddenFromWildcards(one) != wire::IsHiddenFromWildcards(other)) return false;
  while (!one.empty() && !other.empty()) {
    const std::string_view left = PopToken(one);
    const std::string_view right = PopToken(other);
    if (left == ">" || right == ">") return true;
    if (left != right && left != "*" && right != "*") return false;
  }
  return one.empty() && other.empty();
}

// An immutable set of patterns to match subjects against.
class PatternSet {
 public:
  explicit PatternSet(std::vector<std::string> patterns) : patterns_(std::move(patterns)) {
    if (patterns_.size() <= kMaxLinearSearchSize) return;
    trie_ = std::make_unique<SubjectTrie<bool>>();
    for (const std::string& pattern : patterns_) (*trie_)[pattern] = true;
  }

  const std::vector<std::string>& patterns() const { return patterns_; }

  bool Matches(std::string_view subject) const {
    if (trie_ == nullptr) return CoversPattern(subject);
    bool found = false;
    trie_->Match(subject, [&](bool) { found = true; });
    return found;
  }

  bool CoversPattern(std::string_view pattern) const {
    return std::ranges::any_of(patterns_, [&](const std::string& outer_pattern) {
      return MightCover(outer_pattern, pattern) && Covers(outer_pattern, pattern);
    });
  }

 private:
  // Up to this size, a linear search is faster than the trie.
  static constexpr size_t kMaxLinearSearchSize = 4;

  std::vector<std::string> patterns_;
  std::unique_ptr<SubjectTrie<bool>> trie_;
};

}  // namespace subgate
