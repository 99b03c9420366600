// Decides which IP addresses outbound HTTP requests may connect to.
#pragma once

#include <array>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"

namespace subgate::http {

// In network byte order. An IPv4 address is stored as ::ffff:A.B.C.D.
using IpAddress = std::array<uint8_t, 16>;

std::optional<IpAddress> ParseIpAddress(const std::string& text);

// Returns the category of `address`, such as "loopback" or "private", or an empty string for an
// address on the public internet. An IPv6 address that embeds an IPv4 address has its category.
std::string_view ClassifyAddress(const IpAddress& address);

// Returns true if `host` is `localhost` or a loopback IP address.
bool IsLoopbackHost(const std::string& host);

// Allows public addresses and the allowed networks, except for the denied networks. Immutable.
class AddressGuard {
 public:
  // Allows only public addresses.
  AddressGuard();
  // Each network is ADDRESS/PREFIX_LENGTH or a single address.
  static absl::StatusOr<AddressGuard> Create(const std::vector<std::string>& allowed_networks,
                                             const std::vector<std::string>& denied_networks = {});

  // Returns a guard that also rejects every address that is not a loopback address.
  AddressGuard LimitToLoopback() const;

  // Returns PERMISSION_DENIED if `host` is an IP address that is not allowed. A host name passes,
  // so the caller must also check each address that the name resolves to.
  absl::Status CheckHost(const std::string& host) const;

 private:
  struct Rules;

  std::shared_ptr<const Rules> rules_;
  bool loopback_only_ = false;
};

}  // namespace subgate::http
