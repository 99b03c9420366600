#include "server/net/cookie_jar.h"

#include <gmock/gmock.h>

#include <string>

namespace subgate::http {
namespace {

class CookieJarTest : public ::testing::Test {
 protected:
  void SetCookie(const std::string& url, const std::string& value) {
    jar_.StoreCookies(Url::Parse(url).value(), {{"set-cookie", value}},
                      absl::FromUnixSeconds(1'800'000'000));
  }

  std::string GetCookies(const std::string& url, const std::string& caller_cookies = "") const {
    return jar_.FormatCookieHeader(Url::Parse(url).value(), caller_cookies);
  }

  CookieJar jar_;
};

TEST_F(CookieJarTest, MatchesHostDomainAndPort) {
  SetCookie("http://www.a.test/", "host=1");
  SetCookie("http://www.a.test/", "domain=2; Domain=.A.test");
  SetCookie("http://www.a.test/", "foreign=3; Domain=b.test");
  SetCookie("http://192.0.2.1/", "suffix=4; Domain=2.1");
  EXPECT_EQ(GetCookies("https://www.a.test/"), "host=1; domain=2");
  EXPECT_EQ(GetCookies("http://x.www.a.test/"), "domain=2");
  for (const char* url :
       {"http://nota.test/", "http://b.test/", "http://www.a.test:8080/", "http://192.0.2.1/"}) {
    EXPECT_EQ(GetCookies(url), "") << url;
  }
}

TEST_F(CookieJarTest, MatchesPathAndScheme) {
  SetCookie("https://a.test/login/form?next=/x/y", "implicit=1");
  SetCookie("https://a.test/login/form", "secure=a=b; path=/; Secure; HttpOnly");
  EXPECT_EQ(GetCookies("https://a.test/login?x"), "implicit=1; secure=a=b");
  EXPECT_EQ(GetCookies("http://a.test/login/done"), "implicit=1");
  EXPECT_EQ(GetCookies("https://a.test/logins"), "secure=a=b");
}

TEST_F(CookieJarTest, ReplacesAndExpiresCookies) {
  for (const char* value :
       {"a=1", "b=1", "c=1", "a=2; Expires=Fri, 01 Jan 2100 00:00:00 GMT", "b=; Max-Age=0",
        "c=; expires=Thu, 01-Jan-1970 00:00:01 GMT", "", "=x"}) {
    SetCookie("http://a.test/", value);
  }
  EXPECT_EQ(GetCookies("http://a.test/"), "a=2");
}

TEST_F(CookieJarTest, MergesTheCallersCookies) {
  EXPECT_EQ(GetCookies("http://a.test/", "a=old;b=1"), "a=old;b=1");
  SetCookie("http://a.test/", "a=new");
  EXPECT_EQ(GetCookies("http://a.test/", "a=old;b=1"), "a=new; b=1");
}

}  // namespace
}  // namespace subgate::http
