#include "server/backends/nats/server_version.h"

#include <netdb.h>
#include <sys/socket.h>

#include <array>
#include <cerrno>
#include <chrono>
#include <memory>
#include <optional>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"
#include "nlohmann/json.hpp"
#include "server/net/listen_address.h"
#include "server/util/file_descriptor.h"
#include "wire/text.h"

namespace subgate::nats {
namespace {

// Returns an invalid descriptor if no address of `server` accepts the connection.
FileDescriptor ConnectSocket(const TcpAddress& server, absl::Duration timeout) {
  addrinfo hints = {};
  hints.ai_socktype = SOCK_STREAM;
  addrinfo* addresses = nullptr;
  const std::string port = std::to_string(server.port);
  if (getaddrinfo(server.host.c_str(), port.c_str(), &hints, &addresses) != 0) {
    return FileDescriptor();
  }
  const std::unique_ptr<addrinfo, decltype(&freeaddrinfo)> owner(addresses, freeaddrinfo);
  const timeval limit = absl::ToTimeval(timeout);
  for (const addrinfo* address = addresses; address != nullptr; address = address->ai_next) {
    FileDescriptor descriptor(socket(address->ai_family, SOCK_STREAM | SOCK_CLOEXEC, 0));
    // SO_SNDTIMEO also limits connect().
    if (descriptor.get() >= 0 &&
        setsockopt(descriptor.get(), SOL_SOCKET, SO_SNDTIMEO, &limit, sizeof limit) == 0 &&
        setsockopt(descriptor.get(), SOL_SOCKET, SO_RCVTIMEO, &limit, sizeof limit) == 0 &&
        connect(descriptor.get(), address->ai_addr, address->ai_addrlen) == 0) {
      return descriptor;
    }
  }
  return FileDescriptor();
}

// Returns an empty string on an error, after `timeout`, or if the line is too long.
std::string ReadFirstLine(const FileDescriptor& descriptor, absl::Duration timeout) {
  constexpr size_t kMaxLineBytes = size_t{1} << 20;
  const auto deadline = std::chrono::steady_clock::now() + absl::ToChronoMilliseconds(timeout);
  std::string received;
  std::array<char, 4096> buffer{};
  while (received.size() < kMaxLineBytes && std::chrono::steady_clock::now() < deadline) {
    const ssize_t size = recv(descriptor.get(), buffer.data(), buffer.size(), 0);
    if (size < 0 && errno == EINTR) continue;
    if (size <= 0) break;
    received.append(buffer.data(), static_cast<size_t>(size));
    const size_t line_end = received.find('\n');
    if (line_end != std::string::npos) return received.substr(0, line_end);
  }
  return "";
}

// Returns the major and minor numbers of `version`, or zeros if it is malformed.
std::pair<int, int> ParseVersion(const std::string& version) {
  const std::vector<std::string> parts = absl::StrSplit(version, '.');
  std::pair<int, int> numbers;
  const bool is_valid = parts.size() >= 2 && absl::SimpleAtoi(parts[0], &numbers.first) &&
                        absl::SimpleAtoi(parts[1], &numbers.second);
  return is_valid ? numbers : std::pair(0, 0);
}

}  // namespace

absl::Status CheckServerVersion(const std::string& address, absl::Duration timeout) {
  constexpr std::string_view kInfoPrefix = "INFO ";
  const std::optional<TcpAddress> server = ParseTcpAddress(address);
  const FileDescriptor descriptor = server ? ConnectSocket(*server, timeout) : FileDescriptor();
  const std::string line = descriptor.get() >= 0 ? ReadFirstLine(descriptor, timeout) : "";
  if (!line.starts_with(kInfoPrefix)) {
    return absl::UnavailableError("cannot read the server's version from its INFO line");
  }
  const nlohmann::json info =
      nlohmann::json::parse(line.substr(kInfoPrefix.size()), nullptr, /*allow_exceptions=*/false);
  const auto field = info.find("version");
  const std::string version =
      field != info.end() && field->is_string() ? field->get<std::string>() : "";
  if (ParseVersion(version) >= std::pair(2, 11)) return absl::OkStatus();
  return absl::FailedPreconditionError("its version " + wire::Quote(version) +
                                       " is older than NATS 2.11; upgrade it");
}

}  // namespace subgate::nats
