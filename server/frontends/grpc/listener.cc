#include "server/frontends/grpc/listener.h"

#include <linux/tcp.h>
#include <netdb.h>
#include <netinet/in.h>
#include <poll.h>
#include <sys/eventfd.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>

#include <algorithm>
#include <cerrno>
#include <memory>
#include <system_error>

#include "absl/time/clock.h"
#include "server/util/log.h"
#include "wire/text.h"

namespace subgate {
namespace {

constexpr int kSocketFlags = SOCK_CLOEXEC | SOCK_NONBLOCK;

absl::Status MakeSystemError(int error = errno) {
  return absl::FailedPreconditionError(std::generic_category().message(error));
}

void SetSocketOption(int descriptor, int level, int name, int value) {
  setsockopt(descriptor, level, name, &value, sizeof value);
}

void ConfigureTcpSocket(int connection) {
  SetSocketOption(connection, IPPROTO_TCP, TCP_NODELAY, 1);
  // Otherwise the kernel buffers megabytes for each frozen client, outside the memory budget but
  // inside the cgroup's limit. This does not limit the bytes in flight.
  SetSocketOption(connection, IPPROTO_TCP, TCP_NOTSENT_LOWAT, 64 << 10);
  // Closes a frozen client's connection, because cancelling its calls does not free their writes.
  SetSocketOption(connection, IPPROTO_TCP, TCP_USER_TIMEOUT, 20'000);
}

}  // namespace

Listener::Listener(const GrpcOptions& options, const ReceivedByteCounters& received_bytes,
                   const Environment& environment)
    : max_connections_(options.max_connections),
      limiter_(options, received_bytes, environment),
      stop_event_(eventfd(0, EFD_CLOEXEC)) {}

Listener::~Listener() {
  eventfd_write(stop_event_.get(), 1);
  if (thread_.joinable()) thread_.join();
  for (const ListenSocket& socket : sockets_) {
    if (!socket.unix_path.empty()) unlink(socket.unix_path.c_str());
  }
}

absl::StatusOr<std::string> Listener::Listen(const std::string& address) {
  absl::Status failure = absl::InvalidArgumentError("expected HOST:PORT or unix:PATH");
  if (const std::optional<std::string> path = ParseUnixSocketPath(address)) {
    failure = ListenUnix(*path);
    if (failure.ok()) return address;
  } else if (const std::optional<TcpAddress> tcp = ParseTcpAddress(address)) {
    const absl::StatusOr<int> port = ListenTcp(*tcp);
    if (port.ok()) return TcpAddress{tcp->host, static_cast<uint16_t>(*port)}.ToString();
    failure = port.status();
  }
  return absl::FailedPreconditionError(
      absl::StrCat("cannot listen on ", wire::Quote(address), ": ", failure.message()));
}

absl::Status Listener::ListenUnix(const std::string& path) {
  sockaddr_un address = {.sun_family = AF_UNIX};
  if (path.empty() || path.size() >= sizeof address.sun_path) return MakeSystemError(ENAMETOOLONG);
  path.copy(address.sun_path, path.size());
  const auto* const name = reinterpret_cast<const sockaddr*>(&address);
  FileDescriptor descriptor(socket(AF_UNIX, SOCK_STREAM | kSocketFlags, 0));
  if (struct stat file = {}; stat(path.c_str(), &file) == 0) {
    if (!S_ISSOCK(file.st_mode)) return MakeSystemError(EEXIST);
    // A socket that refuses connections is stale: its server has exited.
    if (connect(descriptor.get(), name, sizeof address) != 0 && errno == ECONNREFUSED) {
      unlink(path.c_str());
    } else {
      return MakeSystemError(EADDRINUSE);
    }
  }
  if (bind(descriptor.get(), name, sizeof address) != 0) return MakeSystemError();
  if (listen(descriptor.get(), SOMAXCONN) != 0) return MakeSystemError();
  sockets_.push_back({.descriptor = std::move(descriptor), .unix_path = path});
  return absl::OkStatus();
}

// Listens on each local address that `address.host` resolves to. Returns the port.
absl::StatusOr<int> Listener::ListenTcp(const TcpAddress& address) {
  const addrinfo hints = {.ai_flags = AI_PASSIVE | AI_NUMERICSERV, .ai_socktype = SOCK_STREAM};
  addrinfo* candidate = nullptr;
  const int failure =
      getaddrinfo(address.host.c_str(), std::to_string(address.port).c_str(), &hints, &candidate);
  if (failure != 0) return absl::FailedPreconditionError(gai_strerror(failure));
  const std::unique_ptr<addrinfo, decltype(&freeaddrinfo)> owner(candidate, freeaddrinfo);

  absl::StatusOr<int> port;
  std::vector<std::string> bound_addresses;
  for (; candidate != nullptr; candidate = candidate->ai_next) {
    // The port has the same offset in sockaddr_in6.
    in_port_t& port_field = reinterpret_cast<sockaddr_in*>(candidate->ai_addr)->sin_port;
    if (port.ok()) port_field = htons(*port);
    const std::string_view name(reinterpret_cast<char*>(candidate->ai_addr), candidate->ai_addrlen);
    if (std::ranges::contains(bound_addresses, name)) continue;
    FileDescriptor descriptor(socket(candidate->ai_family, SOCK_STREAM | kSocketFlags, 0));
    SetSocketOption(descriptor.get(), SOL_SOCKET, SO_REUSEADDR, 1);
    if (bind(descriptor.get(), candidate->ai_addr, candidate->ai_addrlen) != 0 ||
        listen(descriptor.get(), SOMAXCONN) != 0 ||
        getsockname(descriptor.get(), candidate->ai_addr, &candidate->ai_addrlen) != 0) {
      if (errno == EADDRINUSE) return MakeSystemError();
      if (!port.ok()) port = MakeSystemError();
      continue;
    }
    port = ntohs(port_field);
    bound_addresses.emplace_back(name);
    sockets_.push_back({.descriptor = std::move(descriptor)});
  }
  return port;
}

void Listener::Start(ConnectionHandler handler) {
  thread_ = std::thread([this, handler = std::move(handler)] { RunAcceptLoop(handler); });
}

void Listener::RunAcceptLoop(const ConnectionHandler& handler) {
  std::vector<pollfd> poll_entries;
  poll_entries.reserve(sockets_.size() + 1);
  for (const ListenSocket& socket : sockets_) {
    poll_entries.push_back({socket.descriptor.get(), POLLIN, 0});
  }
  poll_entries.push_back({stop_event_.get(), POLLIN, 0});
  while (poll_entries.back().revents == 0) {
    const timespec timeout = absl::ToTimespec(limiter_.EnforceMemoryLimits());
    if (ppoll(poll_entries.data(), poll_entries.size(), &timeout, nullptr) < 0) continue;
    for (size_t i = 0; i < sockets_.size(); ++i) {
      if (poll_entries[i].revents != 0) AcceptConnection(sockets_[i], handler);
    }
  }
}

void Listener::AcceptConnection(const ListenSocket& socket, const ConnectionHandler& handler) {
  const auto log_rejection = [this](const std::string& cause) {
    rejection_log_.Write(LogLevel::kWarning, "refusing gRPC connections: ", cause);
  };
  FileDescriptor connection(accept4(socket.descriptor.get(), nullptr, nullptr, kSocketFlags));
  if (connection.get() < 0) {
    if (errno == EAGAIN || errno == ECONNABORTED) return;
    log_rejection(std::generic_category().message(errno));
    absl::SleepFor(absl::Milliseconds(100));
  } else if (limiter_.TryAdmit(connection.get())) {
    const bool is_unix_socket = !socket.unix_path.empty();
    if (!is_unix_socket) ConfigureTcpSocket(connection.get());
    handler(socket.descriptor.get(), connection.release(), is_unix_socket);
  } else {
    // Closes it without a GOAWAY frame, which would make clients reconnect without backoff.
    log_rejection(absl::StrCat("--max-connections is ", max_connections_));
  }
}

}  // namespace subgate
