// tests/e2e/test_websub_fetch.py tests Fetch() against servers.
#include "server/net/fetch.h"

#include <gmock/gmock.h>

#include <string>

namespace subgate::http {
namespace {

TEST(RemoveCredentialsTest, RemovesOnlyTheUserInfo) {
  EXPECT_EQ(RemoveCredentials("https://me:p@ss@a.test:81/b@c?d@e"), "https://a.test:81/b@c?d@e");
  EXPECT_EQ(RemoveCredentials("http://token@a.test"), "http://a.test");
  for (const char* text : {"http://a.test/@me", "http://a.test?to=a@b", "me@a.test", ""}) {
    EXPECT_EQ(RemoveCredentials(text), text);
  }
}

TEST(DescribeFailureTest, QuotesTheStartOfTheBodyOnOneLine) {
  EXPECT_EQ(DescribeFailure(Response{.status = 500}), "HTTP status 500");
  EXPECT_EQ(DescribeFailure(Response{.status = 400, .body = " bad \r\n\"topic\"\x1b\n"}),
            R"(HTTP status 400: "bad \"topic\"\x1b")");
  EXPECT_LT(DescribeFailure(Response{.status = 400, .body = std::string(9999, 'x')}).size(), 200U);
  EXPECT_EQ(DescribeFailure(absl::AbortedError("timeout")), "timeout");
}

TEST(DescribeFailureTest, RedactsEchoedSecrets) {
  const std::string long_token(500, 't');
  const auto secrets =
      CollectSecrets("http://alice:p%40@a.test/?page=1&key=k%2Fey",
                     {{"Authorization", "Bearer " + long_token}, {"Cookie", "a=c00kie; b=1"}});
  const std::string body = long_token + " alice p@ YWxpY2U6cEA= k/ey k%2Fey c00kie page 1";
  EXPECT_EQ(DescribeFailure(Response{.status = 401, .body = body}, secrets),
            R"(HTTP status 401: "*** *** *** *** *** *** *** page 1")");
}

}  // namespace
}  // namespace subgate::http
