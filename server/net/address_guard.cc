#include "server/net/address_guard.h"

#include <algorithm>
#include <boost/asio/ip/address.hpp>
#include <boost/asio/ip/network_v4.hpp>
#include <boost/asio/ip/network_v6.hpp>
#include <utility>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "wire/text.h"

namespace subgate::http {
namespace {

namespace ip = boost::asio::ip;

// An IPv4 network is stored as the corresponding part of ::ffff:0:0/96.
using Network = ip::network_v6;
constexpr int kMappedPrefixLength = 96;

ip::address_v6 MapToIpv6(const ip::address_v4& address) {
  return ip::make_address_v6(ip::v4_mapped, address);
}

std::optional<Network> ParseNetwork(std::string text) {
  const bool is_ipv6 = text.contains(':');
  if (!text.contains('/')) text += is_ipv6 ? "/128" : "/32";
  boost::system::error_code error;
  Network network;
  if (is_ipv6) {
    network = ip::make_network_v6(text, error);
  } else {
    const ip::network_v4 ipv4 = ip::make_network_v4(text, error);
    network = Network(MapToIpv6(ipv4.address()), kMappedPrefixLength + ipv4.prefix_length());
  }
  if (error) return std::nullopt;
  return network.canonical();
}

absl::StatusOr<std::vector<Network>> ParseNetworks(const std::vector<std::string>& texts) {
  std::vector<Network> networks;
  for (const std::string& text : texts) {
    const std::optional<Network> network = ParseNetwork(text);
    if (!network) {
      return absl::InvalidArgumentError(wire::Quote(text) +
                                        " is not a network in CIDR notation, such as 10.1.0.0/16");
    }
    networks.push_back(*network);
  }
  return networks;
}

Network MakeNetwork(const char* literal) { return ParseNetwork(literal).value(); }

bool NetworkContains(const Network& network, const IpAddress& bytes) {
  const ip::address_v6 address(bytes);
  // An IPv6 network such as ::/0 contains no IPv4 address.
  if (address.is_v4_mapped() && network.prefix_length() < kMappedPrefixLength) return false;
  return Network(address, network.prefix_length()).canonical() == network;
}

bool AnyNetworkContains(const std::vector<Network>& networks, const IpAddress& address) {
  return std::ranges::any_of(
      networks, [&](const Network& network) { return NetworkContains(network, address); });
}

// Returns the IPv4 address to which a NAT64 gateway or a 6to4 relay would forward a packet for
// `address`, or `address` itself if it embeds none.
IpAddress ExtractEmbeddedIpv4(const IpAddress& address) {
  static const std::array<std::pair<Network, int>, 2> kOffsets = {
      {{MakeNetwork("64:ff9b::/96"), 12}, {MakeNetwork("2002::/16"), 2}}};
  for (const auto& [network, offset] : kOffsets) {
    if (!NetworkContains(network, address)) continue;
    ip::address_v4::bytes_type ipv4 = {};
    std::copy_n(address.begin() + offset, ipv4.size(), ipv4.begin());
    return MapToIpv6(ip::address_v4(ipv4)).to_bytes();
  }
  return address;
}

}  // namespace

std::optional<IpAddress> ParseIpAddress(const std::string& text) {
  boost::system::error_code error;
  const ip::address address = ip::make_address(text, error);
  if (error) return std::nullopt;
  return (address.is_v4() ? MapToIpv6(address.to_v4()) : address.to_v6()).to_bytes();
}

std::string_view ClassifyAddress(const IpAddress& address) {
  // The first match decides.
  static const std::vector<std::pair<Network, std::string_view>> kCategories = {
      {MakeNetwork("0.0.0.0/8"), "unspecified"},
      {MakeNetwork("10.0.0.0/8"), "private"},
      {MakeNetwork("34.118.224.0/20"), "private"},  // GKE's default range for Services.
      {MakeNetwork("100.64.0.0/10"), "carrier-grade NAT"},
      {MakeNetwork("127.0.0.0/8"), "loopback"},
      {MakeNetwork("169.254.0.0/16"), "link-local"},
      {MakeNetwork("172.16.0.0/12"), "private"},
      {MakeNetwork("192.0.0.0/24"), "reserved"},
      {MakeNetwork("192.168.0.0/16"), "private"},
      {MakeNetwork("198.18.0.0/15"), "reserved"},
      {MakeNetwork("224.0.0.0/4"), "multicast"},
      {MakeNetwork("240.0.0.0/4"), "reserved"},
      {MakeNetwork("0.0.0.0/0"), ""},
      {MakeNetwork("::"), "unspecified"},
      {MakeNetwork("::1"), "loopback"},
      {MakeNetwork("2001::/32"), "reserved"},  // Teredo, which tunnels to any IPv4 address.
      {MakeNetwork("2000::/3"), ""},
      {MakeNetwork("fc00::/7"), "private"},
      {MakeNetwork("fe80::/10"), "link-local"},
      {MakeNetwork("ff00::/8"), "multicast"},
  };
  const IpAddress destination = ExtractEmbeddedIpv4(address);
  for (const auto& [network, category] : kCategories) {
    if (NetworkContains(network, destination)) return category;
  }
  return "reserved";
}

bool IsLoopbackHost(const std::string& host) {
  static const std::vector<Network> kLoopback = {MakeNetwork("127.0.0.0/8"), MakeNetwork("::1")};
  const std::optional<IpAddress> address = ParseIpAddress(host);
  if (!address) return absl::EqualsIgnoreCase(host, "localhost");
  return AnyNetworkContains(kLoopback, *address);
}

struct AddressGuard::Rules {
  std::vector<Network> allowed;
  std::vector<Network> denied;
};

AddressGuard::AddressGuard() : rules_(std::make_shared<Rules>()) {}

absl::StatusOr<AddressGuard> AddressGuard::Create(const std::vector<std::string>& allowed_networks,
                                                  const std::vector<std::string>& denied_networks) {
  absl::StatusOr<std::vector<Network>> allowed = ParseNetworks(allowed_networks);
  if (!allowed.ok()) return allowed.status();
  absl::StatusOr<std::vector<Network>> denied = ParseNetworks(denied_networks);
  if (!denied.ok()) return denied.status();
  AddressGuard guard;
  guard.rules_ = std::make_shared<Rules>(*std::move(allowed), *std::move(denied));
  return guard;
}

AddressGuard AddressGuard::LimitToLoopback() const {
  AddressGuard guard = *this;
  guard.loopback_only_ = true;
  return guard;
}

absl::Status AddressGuard::CheckHost(const std::string& host) const {
  const std::optional<IpAddress> address = ParseIpAddress(host);
  if (!address) return absl::OkStatus();
  if (loopback_only_ && !IsLoopbackHost(host)) {
    return absl::PermissionDeniedError(
        absl::StrCat(host,
                     " is not a loopback address; a subscriber without a credential may use such a "
                     "callback only for subjects that --public-subscribe lists"));
  }
  if (AnyNetworkContains(rules_->denied, *address) ||
      AnyNetworkContains(rules_->denied, ExtractEmbeddedIpv4(*address))) {
    return absl::PermissionDeniedError(
        absl::StrCat("the address ", host, " is in a network that --websub-deny-network lists"));
  }
  const std::string_view category = ClassifyAddress(*address);
  if (category.empty() || AnyNetworkContains(rules_->allowed, *address)) return absl::OkStatus();
  return absl::PermissionDeniedError(absl::StrCat(
      "the address ", host, " is ", wire::ToAbsl(category),
      "; the gateway connects to such addresses only if --websub-allow-network lists them"));
}

}  // namespace subgate::http
