#include "server/net/url.h"

#include <gmock/gmock.h>

#include "server/net/fetch.h"

namespace subgate::http {
namespace {

TEST(UrlTest, ParsesComponentsAndRedactsSecrets) {
  const Url url = Url::Parse("HTTPS://me:p%40ss@Example.TEST:8443/a%2Fb?key=1&x[]=2#part").value();
  EXPECT_TRUE(url.https);
  EXPECT_EQ(url.host, "example.test");
  EXPECT_EQ(url.port, 8443);
  EXPECT_EQ(url.target, "/a%2Fb?key=1&x%5B%5D=2");
  EXPECT_EQ(url.credentials, "me:p@ss");
  EXPECT_EQ(url.FormatRedacted(), "https://example.test:8443/a%2Fb?...");

  const Url bare = Url::Parse("http://[::1]").value();
  EXPECT_EQ(bare.host + " " + bare.authority + " " + bare.target, "::1 [::1] /");
  EXPECT_EQ(bare.port, 80);
}

TEST(UrlTest, RejectsInvalidUrls) {
  for (const std::string text :
       {"", "example.test", "/path", "file:///a", "ftp://a/", "http://", "http://a:0/",
        "http://a:65536/", "http://a/b c", "http://a/\r\nB: c", "http://a\\@b/"}) {
    EXPECT_FALSE(Url::Parse(text).ok()) << text;
  }
  EXPECT_FALSE(Url::Parse("http://a/" + std::string(5000, 'b')).ok());
}

TEST(UrlTest, ConvertsHostToAscii) {
  const Url url = Url::Parse("https://BÜcher.test:8443/ü").value();
  EXPECT_EQ(url.host, "xn--bcher-kva.test");
  EXPECT_EQ(url.authority, "xn--bcher-kva.test:8443");
  EXPECT_EQ(url.target, "/%C3%BC");
  EXPECT_EQ(Url::Parse("http://faß.test")->host, "xn--fa-hia.test");
  EXPECT_EQ(Url::Parse(ResolveUrl("http://bücher.test/a", "b").value())->host, url.host);
  EXPECT_EQ(Url::Parse(ResolveUrl("http://a.test", "//bücher.test/").value())->host, url.host);
  // The address guard must see the address that libcurl would connect to.
  EXPECT_EQ(Url::Parse("http://%31２7.0.0.1")->host, "127.0.0.1");
  for (const char* text : {"http://a%2Fb/", "http://a%00b/", "http://%FF/", "http://a／b/"}) {
    EXPECT_FALSE(Url::Parse(text).ok()) << text;
  }
}

TEST(UrlTest, ResolvesReferences) {
  const std::string base = "https://a.test/b/c?d";
  EXPECT_EQ(ResolveUrl(base, "../hub"), "https://a.test/hub");
  EXPECT_EQ(ResolveUrl(base, "e?f=g"), "https://a.test/b/e?f=g");
  EXPECT_EQ(ResolveUrl(base, "//h.test/i"), "https://h.test/i");
  EXPECT_EQ(ResolveUrl(base, "http://J.test/./%7Ek"), "http://J.test/./%7Ek");
}

TEST(UrlTest, FormRoundTripsAllBytes) {
  std::string bytes;
  for (int byte = 0; byte < 256; ++byte) bytes += static_cast<char>(byte);
  const Form form = {{{"a b", bytes}, {"empty", ""}}};
  EXPECT_EQ(Form::Parse(form.Encode()).fields, form.fields);

  const Form malformed = Form::Parse("a=1&&b=x+y%2&c&a=%4A%zz=");
  EXPECT_EQ(malformed["a"] + "|" + malformed["b"] + "|" + malformed["c"], "J%zz=|x y%2|");
  EXPECT_EQ(DecodeUnreserved("/%7Ea%2Fb%41%20"), "/~a%2FbA%20");
}

TEST(RetryAfterTest, ReadsSecondsAndDates) {
  const absl::Time now = absl::FromUnixSeconds(784'111'747);
  const auto read = [&](const char* text) {
    return RetryAfter({.headers = {{"retry-after", text}}}, now);
  };
  EXPECT_EQ(read("120"), absl::Minutes(2));
  EXPECT_EQ(read("Sun, 06 Nov 1994 08:49:37 GMT"), absl::Seconds(30));
  EXPECT_EQ(read("Sun, 06 Nov 1994 08:00:00 GMT"), absl::ZeroDuration());
  EXPECT_EQ(read("-1"), absl::ZeroDuration());
}

}  // namespace
}  // namespace subgate::http
