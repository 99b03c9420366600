#include "server/frontends/http/url_mapper.h"

#include <gtest/gtest.h>

#include <random>
#include <string>
#include <utility>
#include <vector>

#include "wire/subject.h"

namespace subgate::websub {
namespace {

UrlMapper CreateLoopbackMapper(const Options& options) {
  return {options, "127.0.0.1:1", /*listens_on_loopback=*/true, /*uses_tls=*/false};
}

TEST(UrlMapperTest, MapsTopicsToSubjects) {
  const UrlMapper mapper = CreateLoopbackMapper({.public_url = "https://gate.test/ws/"});
  for (const auto& [topic, pattern] : std::vector<std::pair<std::string, std::string>>{
           {"Colombo", "Colombo"},
           {"weather.>", "weather.>"},
           {"https://gate.test/ws/topics/weather.%3E", "weather.>"},
           {"https://GATE.test:443/ws/topics/a%2Fb", "a/b"},
           {"New York", "_WEB.New%20York"},
           {"_INBOX.a", "_WEB._INBOX%2Ea"},
           {"https://other.test/ws/topics/a", "_WEB.https://other%2Etest/ws/topics/a"},
           {"http://a/%7Eb%2F", "_WEB.http://a/~b%252F"},
       }) {
    EXPECT_EQ(mapper.MapTopicToPattern(topic).value(), pattern);
  }
  for (const std::string& topic :
       {std::string(), std::string(2000, 'a'), mapper.GetTopicUrl("$SYS")}) {
    EXPECT_FALSE(mapper.MapTopicToPattern(topic).ok()) << topic;
  }
}

TEST(UrlMapperTest, MappingIsReversible) {
  const UrlMapper mapper = CreateLoopbackMapper({});
  std::mt19937 random(1);
  for (int round = 0; round < 2000; ++round) {
    std::string name = " ";
    for (size_t size = random() % 12; size > 0; --size) name += static_cast<char>(random());
    const std::string subject = mapper.MapTopicToPattern(name).value();
    EXPECT_TRUE(wire::CheckSubject(subject).ok()) << subject;
    EXPECT_EQ(http::PercentDecode(subject), "_WEB." + name);
    EXPECT_EQ(mapper.MapTopicToPattern(mapper.GetTopicUrl(subject)).value(), subject);
  }
}

TEST(UrlMapperTest, IsPrivateOnlyOnLoopbackWithoutPublicUrl) {
  EXPECT_TRUE(CreateLoopbackMapper({}).is_private());
  EXPECT_FALSE(UrlMapper({}, "0.0.0.0:1", false, false).is_private());
  EXPECT_FALSE(CreateLoopbackMapper({.public_url = "http://a.test"}).is_private());
}

TEST(UrlMapperTest, PingPrefixMatchesWholePathSegmentsOfOneOrigin) {
  const UrlMapper mapper = CreateLoopbackMapper(
      {.public_ping_prefixes = {"https://a.test", "https://b.test/blog/", "http://c.test/~ann"}});
  for (const char* url :
       {"https://a.test/?feed=rss2", "https://A.test:443/tag/x/feed/", "https://b.test/blog",
        "https://b.test/blog?next=/../", "https://b.test/blog/a..b", "http://c.test/%7Eann/feed"}) {
    EXPECT_TRUE(mapper.AllowsPublicPing(url)) << url;
  }
  for (const char* url :
       {"http://a.test/", "https://a.test:444/", "https://a.test.other.test/",
        "https://a.test@other.test/", "https://user:password@a.test/", "https://b.test/",
        "https://b.test/blogger", "https://b.test/blog%2Ffeed", "https://b.test/?/blog/",
        "https://b.test/blog/..", "https://b.test/blog/%2e%2e/x", "https://b.test/blog/..%2Fx",
        "https://b.test/blog/..%5Cx", "https://b.test/blog/..;/x", "a.test"}) {
    EXPECT_FALSE(mapper.AllowsPublicPing(url)) << url;
  }
}

}  // namespace
}  // namespace subgate::websub
