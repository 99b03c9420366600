// Test names start with the labels of the conformance table in docs/websub.md.
#include "server/frontends/http/discovery.h"

#include <gmock/gmock.h>

#include <string>
#include <utility>

#include "absl/strings/str_join.h"

namespace subgate::websub {
namespace {

constexpr char kFeedUrl[] = "http://a.test/b/feed";
constexpr char kNoLinks[] = " http://a.test/b/feed";

// Returns the links as "HUB,HUB SELF".
std::string Discover(const http::Response& response, const std::string& url = kFeedUrl) {
  const Links links = DiscoverLinks(response, url);
  return absl::StrJoin(links.hubs, ",") + " " + links.self;
}

std::string DiscoverInHeaders(http::Headers headers, const std::string& body = "") {
  return Discover({.headers = std::move(headers), .body = body});
}

std::string DiscoverInBody(const std::string& content_type, const std::string& body) {
  return DiscoverInHeaders({{"Content-Type", content_type}}, body);
}

std::string EncodeUtf16(const std::u16string& text, bool big_endian) {
  std::string bytes;
  for (const char16_t unit : text) {
    bytes += static_cast<char>(big_endian ? unit >> 8 : unit & 0xff);
    bytes += static_cast<char>(big_endian ? unit & 0xff : unit >> 8);
  }
  return bytes;
}

TEST(DiscoveryTest, D5_ParsesLinkHeaders) {
  EXPECT_EQ(
      DiscoverInHeaders({{"link", R"(<http://h.test/>; rel="hub", <http://s.test/a,b>;rel=SELF)"}}),
      "http://h.test/ http://s.test/a,b");
  EXPECT_EQ(DiscoverInHeaders({{"Link", R"(<x>; title="a, \"<y>\"; rel=hub"; rel="next")"},
                               {"Link", R"(</hub>; crossorigin; rel = "other hub")"},
                               {"Link", "<https://h.test>; rel=hub, <me>; rel=self"}}),
            "http://a.test/hub,https://h.test http://a.test/b/me");
  for (const char* malformed :
       {"", "<", "<a", "<a>;", "<a>; rel=\"", "rel=hub", "<ftp://a>; rel=hub"}) {
    EXPECT_EQ(DiscoverInHeaders({{"Link", malformed}}), kNoLinks) << malformed;
  }
}

TEST(DiscoveryTest, D4_HeadersOverrideTheBodyForEachRelation) {
  const std::string feed = "<feed><link rel='hub' href='/h2'/><link rel='self' href='/s2'/></feed>";
  EXPECT_EQ(DiscoverInHeaders({{"Link", "</h1>; rel=hub, </s1>; rel=self"}}, feed),
            "http://a.test/h1 http://a.test/s1");
  EXPECT_EQ(DiscoverInHeaders({{"Link", "</h1>; rel=hub"}}, feed),
            "http://a.test/h1 http://a.test/s2");
  EXPECT_EQ(DiscoverInHeaders({{"Link", "</s1>; rel=self"}}, feed),
            "http://a.test/h2 http://a.test/s1");
}

TEST(DiscoveryTest, D6_ParsesFeedsAndPages) {
  const std::string expected = "http://a.test/hub?a=1&b=2 http://a.test/b/me";
  EXPECT_EQ(DiscoverInBody("application/atom+xml", R"(<feed xmlns="http://www.w3.org/2005/Atom">
      <entry><link rel="self" href="entry"/></entry>
      <link rel="hub" href="/hub?a=1&amp;b=2"/><link href="me" rel="self"/></feed>)"),
            expected);
  EXPECT_EQ(DiscoverInBody("text/html",
                           "\xEF\xBB\xBF\r\n"
                           R"(<?xml version="1.0"?>
      <rss xmlns:atom="http://www.w3.org/2005/Atom"><channel><link>http://x.test</link>
      <title>caf&eacute;</title>
      <atom:link rel="hub" href="/hub?a=1&amp;b=2"/><atom:link rel="self" href="me"/>)"),
            expected);
  EXPECT_EQ(DiscoverInBody("text/html", R"(<feed><link rel="self" href="me"/>
      <link rel="http://www.iana.org/assignments/relation/hub" href="/hub?a=1&amp;b=2"/></feed>)"),
            expected);
  EXPECT_EQ(DiscoverInBody("text/html; charset=utf-8", R"(<!doctype html><meta charset=utf-8>
      <script>"<link rel=hub href=/script>"</script>
      <LINK REL=hub HREF="/hub?a=1&amp;b=2"><link rel=self href=me><p>text)"),
            expected);
  EXPECT_EQ(DiscoverInBody("text/html", R"(<?xml version="1.0"?><html><head>
      <link rel="hub" href="/hub?a=1&amp;b=2"/><link rel="self" href="me"/></head></html>)"),
            expected);
}

TEST(DiscoveryTest, XmlBaseNestsAndEndsWithItsElement) {
  EXPECT_EQ(DiscoverInBody("text/xml", R"(<rss xml:base="/site/"><channel xml:base="news/">
      <image xml:base="http://images.test/"><url>a.png</url></image>
      <item xml:base="/items/"><title>a</title></item>
      <link rel="hub" href="one"/><link xml:base="//c.test/d/" rel="hub" href="two"/>
      <link base="/ignored/" rel="self" href="../me"/></channel></rss>)"),
            "http://a.test/site/news/one,http://c.test/d/two http://a.test/site/me");
}

TEST(DiscoveryTest, FirstHtmlBaseAppliesToThePage) {
  const std::string expected = "http://a.test/site/hub http://a.test/site/me";
  EXPECT_EQ(DiscoverInBody("text/html", R"(<link rel=hub href=hub><base target=_top>
      <base href=/site/><base href=/second/><link rel=self href=me>)"),
            expected);
  EXPECT_EQ(DiscoverInBody("application/xhtml+xml", R"(<html><head><base href="/site/"/>
      <link rel="hub" href="hub"/><link rel="self" href="me"/></head></html>)"),
            expected);
}

TEST(DiscoveryTest, DocumentBaseDoesNotApplyToHeaders) {
  EXPECT_EQ(DiscoverInHeaders({{"Link", "<hub>; rel=hub"}},
                              "<feed xml:base='/site/'><link rel='self' href='me'/></feed>"),
            "http://a.test/b/hub http://a.test/site/me");
}

TEST(DiscoveryTest, ParsesJsonFeed) {
  const std::string feed = R"({"items": [{"feed_url": "/item", "hubs": [{"type": "WebSub",
      "url": "/item"}]}], "expired": false, "hubs": [{"type": "rssCloud", "url": "/cloud"},
      {"url": "\/one", "_x": {"url": "/x"}, "type": "WebSub"}, {"url": "/untyped"}, 7,
      {"type": "websub", "url": "two"}], "feed_url": "https://s.test/f.json"})";
  for (const char* type : {"application/feed+json", "application/json", "text/html", ""}) {
    EXPECT_EQ(DiscoverInBody(type, feed),
              "http://a.test/one,http://a.test/b/two https://s.test/f.json")
        << type;
  }
  for (const char* other : {R"({"hubs": "x", "feed_url": ["/a"]})", R"([{"feed_url": "/a"}])",
                            R"({"hubs": [{"type": "airport", "url": "/fra"}]})", "{", "7"}) {
    EXPECT_EQ(DiscoverInBody("application/json", other), kNoLinks) << other;
  }
}

TEST(DiscoveryTest, HttpCharsetOverridesTheMarkup) {
  const std::string expected = " http://s.test/пи";
  const std::string link = "<link rel='self' href='http://s.test/\xEF\xE8'/>";
  const std::string feed = "<feed>" + link + "</feed>";
  EXPECT_EQ(DiscoverInBody("text/xml; charset=windows-1251", feed), expected);
  EXPECT_EQ(DiscoverInBody("text/xml;Charset=\"CP1251\"",
                           "<?xml version='1.0' encoding='iso-8859-1'?>" + feed),
            expected);
  EXPECT_EQ(DiscoverInBody("text/html; charset=windows-1251", "<meta charset=utf-8>" + link),
            expected);
  for (const std::string parameter : {"", "; charset=unknown", "; charset="}) {
    EXPECT_EQ(DiscoverInBody("text/xml" + parameter,
                             "<?xml version='1.0' encoding='windows-1251'?>" + feed),
              expected);
    EXPECT_EQ(DiscoverInBody("text/html" + parameter, "<meta charset=windows-1251>" + link),
              expected);
  }
}

TEST(DiscoveryTest, ByteOrderMarkOverridesTheHttpCharset) {
  const std::string expected = " http://s.test/пи";
  const std::u16string link = u"<link rel='self' href='http://s.test/пи'/>";
  EXPECT_EQ(DiscoverInBody("text/xml; charset=iso-8859-1",
                           "\xEF\xBB\xBF<feed><link rel='self' href='http://s.test/пи'/></feed>"),
            expected);
  for (const bool big_endian : {false, true}) {
    const std::string charset = big_endian ? "; charset=utf-16be" : "; charset=utf-16le";
    const std::u16string feed = u"<feed>" + link + u"</feed>";
    EXPECT_EQ(DiscoverInBody("text/xml" + charset, EncodeUtf16(feed, big_endian)), expected);
    EXPECT_EQ(DiscoverInBody("text/xml; charset=utf-16", EncodeUtf16(u"\uFEFF" + feed, big_endian)),
              expected);
    EXPECT_EQ(DiscoverInBody("text/html; charset=utf-8", EncodeUtf16(u"\uFEFF" + link, big_endian)),
              expected);
  }
}

TEST(DiscoveryTest, TruncatedBodyYieldsOnlyCompleteLinks) {
  const std::pair<std::string, std::string> documents[] = {
      {"text/xml", "<feed><link rel='hub' href='/hub'/><title>a</title><entry>text"},
      {"text/html", "<head><link rel=hub href=/hub><title>a</title><p>text"},
      {"application/json", R"({"hubs": [{"type": "WebSub", "url": "/hub"}], "items": [{"id": ")"}};
  const std::string expected = "http://a.test/hub http://a.test/b/feed";
  for (const auto& [type, body] : documents) {
    for (size_t size = 0; size <= body.size(); ++size) {
      const std::string actual = Discover({.headers = {{"Content-Type", type}},
                                           .body = body.substr(0, size),
                                           .body_truncated = true});
      EXPECT_THAT(actual, testing::AnyOf(expected, kNoLinks)) << type << " " << size;
      EXPECT_TRUE(size < body.size() || actual == expected) << type;
    }
  }
}

TEST(DiscoveryTest, UrlCredentialsAppearInNoLink) {
  const std::string url = "http://me:pw@a.test/b/feed";
  EXPECT_EQ(Discover({}, url), kNoLinks);
  EXPECT_EQ(Discover({.headers = {{"Link", "<hub>; rel=hub, <?page=1>; rel=self"}}}, url),
            "http://a.test/b/hub http://a.test/b/feed?page=1");
  EXPECT_EQ(Discover({.headers = {{"Link", "<" + url + ">; rel=self"}}}, url), kNoLinks);
}

TEST(DiscoveryTest, D8_IgnoresLinksThatThirdPartiesCanWrite) {
  EXPECT_EQ(DiscoverInBody("text/html", "<title>a</title><body><link rel=hub href=/h>"), kNoLinks);
  EXPECT_EQ(DiscoverInBody("text/html", "<html><p>comment <link rel='hub' href='/h'/>"), kNoLinks);
  EXPECT_EQ(DiscoverInBody("text/xml",
                           "<rss><item><link rel='hub' href='/h'/></item>"
                           "<title><![CDATA[<link rel='hub' href='/h'/>]]></title></rss>"),
            kNoLinks);
  EXPECT_EQ(DiscoverInBody("application/json", R"({"a": "<link rel='hub' href='/h'/>"})"),
            kNoLinks);
  EXPECT_EQ(DiscoverInBody("text/plain", "say <link rel='hub' href='/h'/>"), kNoLinks);
  EXPECT_EQ(DiscoverInBody("text/html", ""), kNoLinks);
}

TEST(DiscoveryTest, ExpandsNoEntity) {
  EXPECT_EQ(
      DiscoverInBody("text/xml", R"(<!DOCTYPE feed [<!ENTITY link "<link rel='hub' href='/inner'/>">
      <!ENTITY word "expanded">]><feed>&link;<link rel="hub" href="/hub&word;"/></feed>)"),
      "http://a.test/hub http://a.test/b/feed");
}

TEST(DiscoveryTest, S9_RanksHttpsHubsFirst) {
  EXPECT_THAT(RankHubs({"http://a.test/hub", "http://b.test:8080/", "https://c.test/"}),
              testing::ElementsAre("https://c.test/", "https://a.test/hub", "http://a.test/hub",
                                   "http://b.test:8080/"));
}

}  // namespace
}  // namespace subgate::websub
