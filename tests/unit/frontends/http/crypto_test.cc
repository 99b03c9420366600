#include "server/frontends/http/crypto.h"

#include <gtest/gtest.h>

#include <string>

namespace subgate::websub {
namespace {

TEST(CryptoTest, SignatureMatchesRfc4231TestCase2) {
  const std::string body = "what do ya want for nothing?";
  const std::string expected =
      "sha256=5bdcc146bf60754e6a042426089575c75a003f089d2739839dec58b964ec3843";
  Hmac hmac(Digest::kSha256, "Jefe");
  EXPECT_NE(hmac.ComputeHubSignature(""), expected);
  EXPECT_EQ(hmac.ComputeHubSignature(body), expected);
  EXPECT_TRUE(VerifySignature(body, "Jefe", expected));
  for (const std::string& invalid :
       {std::string("sha256="), expected + "0", "md5" + expected.substr(6),
        "sha1" + expected.substr(6), std::string()}) {
    EXPECT_FALSE(VerifySignature(body, "Jefe", invalid)) << invalid;
  }
}

}  // namespace
}  // namespace subgate::websub
