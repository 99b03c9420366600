#include "server/net/listen_address.h"

#include <algorithm>
#include <charconv>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "server/net/address_guard.h"

namespace subgate {
namespace {

constexpr std::string_view kUnixPrefix = "unix:";

std::optional<std::string> ParseListenHost(std::string_view text) {
  if (text.starts_with('[') && text.ends_with(']')) {
    std::string host(text.substr(1, text.size() - 2));
    if (!host.contains(':') || !http::ParseIpAddress(host)) return std::nullopt;
    return host;
  }
  const auto is_host_character = [](char c) {
    return absl::ascii_isalnum(c) || c == '.' || c == '-' || c == '_';
  };
  if (text.empty() || !std::ranges::all_of(text, is_host_character)) return std::nullopt;
  return std::string(text);
}

}  // namespace

std::string TcpAddress::ToString() const {
  return host.contains(':') ? absl::StrCat("[", host, "]:", port) : absl::StrCat(host, ":", port);
}

std::optional<TcpAddress> ParseTcpAddress(std::string_view address) {
  const size_t colon = address.rfind(':');
  if (colon == std::string_view::npos || address.starts_with(kUnixPrefix)) return std::nullopt;
  const std::optional<std::string> host = ParseListenHost(address.substr(0, colon));
  const char* const end = address.data() + address.size();
  uint16_t port = 0;
  const auto [parsed_end, error] = std::from_chars(address.data() + colon + 1, end, port);
  if (!host || error != std::errc() || parsed_end != end) return std::nullopt;
  return TcpAddress{.host = *host, .port = port};
}

std::optional<std::string> ParseUnixSocketPath(std::string_view address) {
  if (!address.starts_with(kUnixPrefix)) return std::nullopt;
  address.remove_prefix(kUnixPrefix.size());
  if (address.starts_with("//")) address.remove_prefix(2);
  if (address.empty()) return std::nullopt;
  return std::string(address);
}

bool IsLocalAddress(std::string_view address) {
  if (ParseUnixSocketPath(address)) return true;
  const std::optional<TcpAddress> tcp = ParseTcpAddress(address);
  return tcp && http::IsLoopbackHost(tcp->host);
}

}  // namespace subgate
