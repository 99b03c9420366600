// Parsing of the addresses that the server listens on: HOST:PORT and unix:PATH.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace subgate {

struct TcpAddress {
  // Returns HOST:PORT, with an IPv6 address in brackets.
  std::string ToString() const;

  std::string host;   // A host name or an IP address, without brackets.
  uint16_t port = 0;  // 0 lets the kernel choose a free port.
};

// Parses HOST:PORT, where an IPv6 address is in brackets. Returns nullopt for any other text.
std::optional<TcpAddress> ParseTcpAddress(std::string_view address);

// Returns the PATH of unix:PATH or unix://PATH, or nullopt for any other text.
std::optional<std::string> ParseUnixSocketPath(std::string_view address);

// Returns true if `address` is a Unix socket or a loopback address. `localhost` is the only host
// name that counts, because the address of any other name can change.
bool IsLocalAddress(std::string_view address);

}  // namespace subgate
