#include "server/net/listen_address.h"

#include <gtest/gtest.h>

namespace subgate {
namespace {

TEST(ListenAddressTest, ParsesHostAndPort) {
  for (const char* text : {"127.0.0.1:0", "localhost:65535", "[::1]:80"}) {
    EXPECT_EQ(ParseTcpAddress(text).value().ToString(), text);
  }
  EXPECT_EQ(ParseTcpAddress("[::1]:80").value().host, "::1");
  for (const char* text : {"", "80", ":80", "a:", "a:65536", "a:+1", "a:1x", "::1:80", "[a]:80",
                           "[127.0.0.1]:80", "a b:80", "unix:80"}) {
    EXPECT_FALSE(ParseTcpAddress(text)) << text;
  }
}

TEST(ListenAddressTest, ParsesUnixSocketPath) {
  EXPECT_EQ(ParseUnixSocketPath("unix:a.sock"), "a.sock");
  EXPECT_EQ(ParseUnixSocketPath("unix:///run/a.sock"), "/run/a.sock");
  EXPECT_FALSE(ParseUnixSocketPath("unix:"));
}

TEST(ListenAddressTest, OnlyLoopbackAndUnixAddressesAreLocal) {
  for (const char* text : {"127.1.2.3:1", "LocalHost:1", "[::1]:1", "unix:a"}) {
    EXPECT_TRUE(IsLocalAddress(text)) << text;
  }
  for (const char* text : {"0.0.0.0:1", "[::]:1", "a.test:1", "[64:ff9b::7f00:1]:1"}) {
    EXPECT_FALSE(IsLocalAddress(text)) << text;
  }
}

}  // namespace
}  // namespace subgate
