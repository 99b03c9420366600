#include "wire/subject.h"

#include <gtest/gtest.h>

#include <string>

#include "wire/error.h"
#include "wire/text.h"

namespace subgate::wire {
namespace {

TEST(Subject, AcceptsPlainTokens) {
  for (const char* subject :
       {"a", "time.us.east", "a*.>b", "*x", "天气.北京", "a.$b", "_INBOX.x"}) {
    EXPECT_TRUE(CheckSubject(subject).ok()) << subject;
  }
  EXPECT_TRUE(CheckSubject(std::string(kMaxSubjectSize, 'a')).ok());
}

TEST(Subject, RejectsInvalidSubjectsAndPatterns) {
  using namespace std::string_literals;
  for (const std::string& text : {""s,
                                  "."s,
                                  "a."s,
                                  ".a"s,
                                  "a..b"s,
                                  "a b"s,
                                  "a\tb"s,
                                  "a\r\n"s,
                                  "a\0b"s,
                                  "a\x7f"s,
                                  "a\xff"s,
                                  "a\u00a0b"s,
                                  "a\u0085"s,
                                  "a\u3000"s,
                                  "\xed\xa0\x80"s,
                                  ">.a"s,
                                  "abcdefghijklmnop..q"s,
                                  "abcdefg..hijklmnop"s,
                                  "abcdefghijklmnopq r"s,
                                  std::string(kMaxSubjectSize + 1, 'a')}) {
    EXPECT_EQ(ReasonOf(CheckSubject(text)), "INVALID_SUBJECT") << Quote(text);
    EXPECT_EQ(ReasonOf(CheckPattern(text)), "INVALID_SUBJECT") << Quote(text);
  }
}

TEST(Subject, WildcardsAreForPatternsOnly) {
  for (const char* pattern : {"*", ">", "a.*.c", "a.>", "*.*.>", "abcdefghijklmnop.*"}) {
    EXPECT_TRUE(CheckPattern(pattern).ok()) << pattern;
    EXPECT_EQ(ReasonOf(CheckSubject(pattern)), "INVALID_SUBJECT") << pattern;
  }
}

TEST(Subject, RejectsReservedSubjects) {
  EXPECT_EQ(ReasonOf(CheckSubject("$SUBGATE.x")), "RESERVED_SUBJECT");
  EXPECT_TRUE(CheckPattern("$SUBGATE.>").ok());
  for (const char* pattern : {"$SYS.>", "$SUBGATEX.a", "_INBOX.>", "_INBOX.*"}) {
    EXPECT_EQ(ReasonOf(CheckPattern(pattern)), "RESERVED_SUBJECT") << pattern;
  }
}

TEST(IsUtf8, ChecksEveryBytePosition) {
  for (size_t size = 1; size < 40; ++size) {
    for (size_t index = 0; index < size; ++index) {
      std::string text(size, 'a');
      EXPECT_FALSE(IsUtf8(text.replace(index, 1, "\x80"))) << index << " of " << size;
      EXPECT_TRUE(IsUtf8(text.replace(index, 1, "é"))) << index << " of " << size;
    }
  }
}

TEST(Quote, ReturnsOneShortPrintableLine) {
  for (const std::string& text : {std::string("a\n\x1b[2J\"\xff"), std::string(5000, '\xe4')}) {
    const std::string quoted = Quote(text);
    EXPECT_TRUE(IsVisible(quoted)) << quoted;
    EXPECT_LT(quoted.size(), 1000U);
  }
}

}  // namespace
}  // namespace subgate::wire
