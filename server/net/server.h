// An asynchronous HTTP/1.1 server.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "server/net/message.h"
#include "server/util/bytes.h"
#include "server/util/event_loop.h"

struct ssl_ctx_st;

namespace subgate::http {

// The decision on a request whose headers have arrived and whose body has not.
struct Admission {
  // If set, the server sends it and closes the connection without buffering the body.
  std::optional<Response> rejection = {};
  // When memory is short, the bodies of anonymous requests are discarded before any other.
  bool authenticated = false;
};

// Longer than the idle timeouts of common load balancers, which are at most 10 minutes. A balancer
// reports an error if the server closes a connection just as the balancer reuses it.
constexpr absl::Duration kDefaultIdleTimeout = absl::Minutes(11);

struct ServerOptions {
  // HOST:PORT, with an IPv6 address in brackets. Port 0 picks a free one.
  std::string listen = {};
  uint32_t max_header_bytes = 16 << 10;
  // Applies after the Content-Encoding is decoded.
  size_t max_body_bytes = size_t{1} << 20;
  // At this limit, a new connection replaces an inactive one.
  size_t max_connections = 1024;
  // The limit on the memory of all incomplete requests and unsent responses. Past it, the server
  // discards those of the least recently active connections. A discarded request gets 429.
  size_t max_buffered_bytes = size_t{16} << 20;
  // If set, that memory is charged to it. It must outlive the server.
  MemoryBudget* memory_budget = nullptr;
  // The time limit for each of: the TLS handshake, a request's headers, its body, and the response.
  absl::Duration timeout = absl::Seconds(30);
  // How long a connection may wait for the first byte of a request.
  absl::Duration idle_timeout = kDefaultIdleTimeout;
  // If set, the server speaks HTTPS, and calls it for the OpenSSL context of each new connection.
  std::function<std::shared_ptr<ssl_ctx_st>()> tls = {};
  // If set, it runs on the loop for each request that has a body, before the body is read.
  std::function<Admission(const Request&)> admit_request = {};
};

// Sends the response. Call it once, on any thread. It does nothing if the connection is closed. The
// server adds Content-Length, Date and `X-Content-Type-Options: nosniff`, and omits the body for
// HEAD.
using Responder = std::function<void(Response)>;

// Runs on the loop, so it must not block.
using RequestHandler = std::function<void(Request, Responder)>;

// Destroying it closes all connections, and the handler is not called after that.
class Server {
 public:
  // If it cannot listen, the error names the address and the cause.
  static absl::StatusOr<std::unique_ptr<Server>> Start(const ServerOptions& options,
                                                       EventLoop& loop, RequestHandler handler);
  virtual ~Server() = default;

  // IP:PORT, with the port that was picked.
  virtual const std::string& address() const = 0;
  // True if only this machine can connect.
  virtual bool is_loopback() const = 0;
};

}  // namespace subgate::http
