#include "server/router/patterns.h"

#include <gtest/gtest.h>

#include <set>

namespace subgate {
namespace {

// All sequences of one to `depth` tokens. `>` is last only, and `$SUBGATE` first only.
std::vector<std::string> GenerateTokenSequences(const std::vector<std::string>& tokens,
                                                size_t depth) {
  std::vector<std::string> all = tokens;
  all.emplace_back("$SUBGATE");
  for (size_t begin = 0; depth > 1; --depth) {
    for (const size_t end = all.size(); begin < end; ++begin) {
      for (const std::string& token : tokens) {
        if (!all[begin].ends_with('>')) all.push_back(all[begin] + "." + token);
      }
    }
  }
  return all;
}

TEST(Patterns, CoversAndOverlapsAgreeWithMatchedSubjects) {
  const std::vector<std::string> patterns = GenerateTokenSequences({"a", "*x", "*", ">"}, 3);
  const std::vector<std::string> subjects = GenerateTokenSequences({"a", "*x", "other"}, 4);
  std::vector<std::set<std::string>> matched(patterns.size());
  for (size_t i = 0; i < patterns.size(); ++i) {
    SubjectTrie<bool> trie;
    trie[patterns[i]] = true;
    for (const std::string& subject : subjects) {
      trie.Match(subject, [&](bool) { matched[i].insert(subject); });
      ASSERT_EQ(Covers(patterns[i], subject), matched[i].contains(subject));
      ASSERT_TRUE(MightCover(patterns[i], subject) || !matched[i].contains(subject));
    }
  }
  for (size_t i = 0; i < patterns.size(); ++i) {
    for (size_t j = 0; j < patterns.size(); ++j) {
      const auto in_first = [&](const std::string& item) { return matched[i].contains(item); };
      SCOPED_TRACE(patterns[i] + " and " + patterns[j]);
      ASSERT_EQ(Covers(patterns[i], patterns[j]), std::ranges::all_of(matched[j], in_first));
      ASSERT_TRUE(MightCover(patterns[i], patterns[j]) || !Covers(patterns[i], patterns[j]));
      ASSERT_EQ(Overlaps(patterns[i], patterns[j]), std::ranges::any_of(matched[j], in_first));
    }
  }
}

TEST(Patterns, LargeSetMatchesThroughTrie) {
  const PatternSet set({"a", "b.*", "c.>", "d", "e", "f"});
  EXPECT_TRUE(set.Matches("b.x") && set.Matches("c.x.y") && set.Matches("f"));
  EXPECT_FALSE(set.Matches("b") || set.Matches("a.x"));
}

}  // namespace
}  // namespace subgate
