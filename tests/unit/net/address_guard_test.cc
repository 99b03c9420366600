#include "server/net/address_guard.h"

#include <gmock/gmock.h>

#include <string>
#include <utility>
#include <vector>

namespace subgate::http {
namespace {

using testing::HasSubstr;
// These tests only classify addresses. They open no connection.
TEST(AddressGuardTest, ClassifiesAddresses) {
  const std::vector<std::pair<std::string, std::vector<std::string>>> categories = {
      {"",
       {"203.0.113.7", "172.15.255.255", "172.32.0.0", "100.63.255.255", "100.128.0.0", "11.0.0.0",
        "2001:db8::1", "::ffff:203.0.113.7", "64:ff9b::cb00:7107",
        "2002:cb00:7107::", "34.118.223.255", "34.118.240.0"}},
      {"loopback",
       {"127.0.0.1", "127.255.255.255", "::1", "::ffff:127.0.0.1", "64:ff9b::7f00:1",
        "2002:7f00:1::"}},
      {"private",
       {"10.0.0.0", "172.16.0.0", "172.31.255.255", "192.168.1.1", "34.118.224.0", "34.118.239.255",
        "fc00::", "fdff::1", "::ffff:10.1.2.3", "64:ff9b::a01:203", "2002:c0a8:101::1"}},
      {"link-local", {"169.254.0.1", "fe80::1", "febf::", "::ffff:169.254.0.1"}},
      {"carrier-grade NAT", {"100.64.0.0", "100.127.255.255"}},
      {"multicast", {"224.0.0.1", "239.255.255.255", "ff02::1"}},
      {"unspecified", {"0.0.0.0", "0.1.2.3", "::", "::ffff:0.0.0.0"}},
      {"reserved", {"255.255.255.255", "::127.0.0.1", "64:ff9b:1::1", "fec0::1", "2001::1"}},
  };
  for (const auto& [category, addresses] : categories) {
    for (const std::string& address : addresses) {
      EXPECT_EQ(ClassifyAddress(ParseIpAddress(address).value()), category) << address;
      EXPECT_EQ(AddressGuard().CheckHost(address).ok(), category.empty()) << address;
    }
  }
}

TEST(AddressGuardTest, AllowsExactlyTheListedNetworks) {
  const AddressGuard guard =
      AddressGuard::Create({"10.1.16.0/20", "fd00::/64", "10.9.9.9"}).value();
  for (const char* address :
       {"10.1.16.0", "10.1.31.255", "::ffff:10.1.16.1", "fd00::5", "10.9.9.9"}) {
    EXPECT_TRUE(guard.CheckHost(address).ok()) << address;
  }
  for (const char* address : {"10.1.15.255", "10.1.32.0", "fd00:0:0:1::", "10.9.9.8"}) {
    EXPECT_TRUE(absl::IsPermissionDenied(guard.CheckHost(address))) << address;
  }
  for (const char* network : {"10.0.0.0/33", "10.0.0.0/-1", "10.0.0/8", "::/129", "a.test", ""}) {
    EXPECT_FALSE(AddressGuard::Create({network}).ok()) << network;
  }
}

TEST(AddressGuardTest, DeniedNetworksOverridePublicAndAllowedAddresses) {
  const AddressGuard guard =
      AddressGuard::Create({"10.0.0.0/8"}, {"10.1.0.0/16", "203.0.113.0/25", "2001:db8:1::/48"})
          .value();
  for (const char* address : {"10.1.2.3", "203.0.113.127", "::ffff:203.0.113.7",
                              "64:ff9b::cb00:7107", "2002:cb00:7107::", "2001:db8:1::1"}) {
    EXPECT_THAT(guard.CheckHost(address).ToString(), HasSubstr("--websub-deny-network")) << address;
  }
  for (const char* address : {"10.2.0.0", "203.0.113.128", "2001:db8:2::1"}) {
    EXPECT_TRUE(guard.CheckHost(address).ok()) << address;
  }
}

TEST(AddressGuardTest, Ipv6NetworkContainsNoIpv4Address) {
  EXPECT_FALSE(AddressGuard::Create({"::/0"})->CheckHost("10.0.0.1").ok());
  EXPECT_TRUE(AddressGuard::Create({}, {"::/0"})->CheckHost("203.0.113.7").ok());
}

}  // namespace
}  // namespace subgate::http
