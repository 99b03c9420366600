#include "server/frontends/bridge/name_map.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <random>
#include <string>

namespace subgate::bridges {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::Optional;

Route MakeRoute(const char* channel, const char* subject, Direction direction = Direction::kBoth) {
  return {.subject = subject, .direction = direction, .channel = channel};
}

std::string GetError(const absl::StatusOr<std::string>& result) {
  return std::string(result.status().message());
}

TEST(NameTemplateTest, MatchesEachWildcardButTheLastMinimally) {
  const NameTemplate glob = NameTemplate::FromGlob("a*-*-z");
  EXPECT_THAT(glob.Match("a1-2-3-z-z"), Optional(ElementsAre("1", "2-3-z")));
  EXPECT_THAT(glob.Match("a--z"), Optional(ElementsAre("", "")));
  for (const char* name : {"", "b1-2-z", "a1-z", "a1-2-zz"}) EXPECT_FALSE(glob.Match(name)) << name;
}

TEST(NameTemplateTest, TreatsOnlyWholeTokensOfAPatternAsWildcards) {
  const NameTemplate pattern = NameTemplate::FromPattern("a*.*.b.>");
  EXPECT_EQ(pattern.wildcard_count(), 2);
  EXPECT_EQ(pattern.Substitute({"x", "y.z"}), "a*.x.b.y.z");
}

TEST(BuildSubjectTest, RejectsInvalidReservedAndNonMatchingSubjects) {
  EXPECT_EQ(BuildSubject("a.>", {"b.c"}).value_or(""), "a.b.c");
  for (const char* value : {"", "a b", "*", "$SUBGATE.a", "_INBOX.a"}) {
    EXPECT_FALSE(BuildSubject(">", {value}).ok()) << value;
  }
  EXPECT_THAT(GetError(BuildSubject("a.*", {"b.c"})), HasSubstr("cannot match a dot"));
  EXPECT_THAT(GetError(BuildSubject("*.>", {"a.b", "c"})), HasSubstr("cannot match a dot"));
}

TEST(NameMapTest, AllowsManyToOneOnlyInItsOwnDirection) {
  EXPECT_TRUE(NameMap::CheckRoute(MakeRoute("log:*", "logs", Direction::kIn)).ok());
  EXPECT_TRUE(NameMap::CheckRoute(MakeRoute("all", "news.>", Direction::kOut)).ok());
  for (const Route& route :
       {MakeRoute("log:*", "logs"), MakeRoute("log:*", "logs", Direction::kOut),
        MakeRoute("all", "news.>", Direction::kIn), MakeRoute("*:*", "a.*", Direction::kIn),
        MakeRoute("a?*", "a.*")}) {
    EXPECT_FALSE(NameMap::CheckRoute(route).ok()) << route.channel << " " << route.subject;
  }
}

TEST(NameMapTest, MapsNamesInBothDirections) {
  struct Case {
    Route route;
    std::string channel;
    std::string subject;
  };
  for (const auto& [route, channel, subject] : {
           Case{MakeRoute("chat", "talk"), "chat", "talk"},
           Case{MakeRoute("confirm:*", "confirm.*"), "confirm:4:2", "confirm.4:2"},
           Case{MakeRoute("room-*-user-*", "room.*.*"), "room-1-user-2", "room.1.2"},
           Case{MakeRoute("app/*", "apps.>"), "app/eu/7", "apps.eu.7"},
           Case{MakeRoute("*", ">"), "a:b", "a.b"},
           Case{{.subject = "a.>", .channel = "a:*", .separator = "__"}, "a:b__c", "a.b.c"},
       }) {
    const NameMap map(route);
    EXPECT_EQ(map.MapToSubject(channel).value_or(""), subject);
    EXPECT_EQ(map.MapToChannel(subject).value_or(""), channel);
  }
}

TEST(NameMapTest, RejectsAmbiguousNamesOnlyOnBidirectionalRoutes) {
  const Route bidirectional = MakeRoute("app:*", "apps.>");
  const Route inbound = MakeRoute("app:*", "apps.>", Direction::kIn);
  const Route outbound = MakeRoute("app:*", "apps.>", Direction::kOut);
  EXPECT_THAT(GetError(NameMap(bidirectional).MapToSubject("app:eu.7")), HasSubstr("app:eu:7"));
  EXPECT_THAT(GetError(NameMap(bidirectional).MapToChannel("apps.eu:7")), HasSubstr("apps.eu.7"));
  EXPECT_EQ(NameMap(inbound).MapToSubject("app:eu.7").value_or(""), "apps.eu.7");
  EXPECT_EQ(NameMap(outbound).MapToChannel("apps.eu:7").value_or(""), "app:eu:7");
}

TEST(NameMapTest, EveryAcceptedChannelSurvivesARoundTrip) {
  constexpr std::string_view kAlphabet = "aab::-.*$";
  const Route route = MakeRoute("*-x:*", "*.x.>");
  const NameMap map(route);
  std::mt19937 random(1);
  const auto generate_text = [&] {
    std::string text(random() % 5, ' ');
    for (char& character : text) character = kAlphabet[random() % kAlphabet.size()];
    return text;
  };
  int accepted_count = 0;
  for (int i = 0; i < 2000; ++i) {
    const std::string prefix = generate_text();
    const std::string channel = prefix + "-x:" + generate_text();
    const absl::StatusOr<std::string> subject = map.MapToSubject(channel);
    if (!subject.ok()) continue;
    ++accepted_count;
    EXPECT_EQ(map.MapToChannel(*subject).value_or(""), channel);
  }
  EXPECT_GT(accepted_count, 100);
}

}  // namespace
}  // namespace subgate::bridges
