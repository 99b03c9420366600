// Accepts connections for gRPC. gRPC's own listener does not report why an address is unusable,
// takes over a Unix socket that another server is using, has no connection limit, and stops
// permanently when the process runs out of descriptors.
#pragma once

#include <functional>
#include <string>
#include <thread>
#include <vector>

#include "absl/status/statusor.h"
#include "server/frontends/grpc/connection_limiter.h"
#include "server/net/listen_address.h"
#include "server/util/file_descriptor.h"
#include "server/util/rate_limited_log.h"

namespace subgate {

class Listener {
 public:
  // Takes ownership of the descriptor `connection`.
  using ConnectionHandler =
      std::function<void(int listen_descriptor, int connection, bool is_unix_socket)>;

  Listener(const GrpcOptions& options, const ReceivedByteCounters& received_bytes,
           const Environment& environment);
  // Stops accepting, and removes its Unix sockets.
  ~Listener();

  // `address` is HOST:PORT or unix:PATH. Returns it with the port that the kernel chose.
  absl::StatusOr<std::string> Listen(const std::string& address);
  // Starts the thread that accepts connections. Call it after the last Listen().
  void Start(ConnectionHandler handler);

 private:
  struct ListenSocket {
    FileDescriptor descriptor;
    std::string unix_path;
  };

  absl::Status ListenUnix(const std::string& path);
  absl::StatusOr<int> ListenTcp(const TcpAddress& address);
  void RunAcceptLoop(const ConnectionHandler& handler);
  void AcceptConnection(const ListenSocket& socket, const ConnectionHandler& handler);

  const size_t max_connections_;
  ConnectionLimiter limiter_;
  std::vector<ListenSocket> sockets_;
  FileDescriptor stop_event_;
  RateLimitedLog rejection_log_;
  std::thread thread_;
};

}  // namespace subgate
