// An asynchronous HTTP/1.1 client on libcurl, with TLS, connection reuse and the address guard.
#pragma once

#include <cstddef>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "server/net/address_guard.h"
#include "server/net/message.h"
#include "server/net/url.h"
#include "server/util/event_loop.h"

namespace subgate::http {

struct ClientOptions {
  AddressGuard guard = {};
  // PEM certificates to trust in addition to the system's.
  std::string ca_file = {};
  // The time limit from Send() to the end of the response.
  absl::Duration timeout = absl::Seconds(15);
  // The limit on descriptors for connections and DNS lookups. At the limit, requests are queued.
  size_t max_connections = 512;
  // If set, all requests go through this HTTP proxy. The proxy then resolves host names, so `guard`
  // can check only IP addresses and `localhost`. Environment variables never select a proxy.
  std::string proxy_url = {};
};

// Checks a value for ClientOptions::proxy_url. The error does not repeat `url`.
absl::Status CheckProxyUrl(const std::string& url);

// A GET, or a POST if it has a body. The client adds Host, User-Agent, Content-Length,
// Accept-Encoding and, if the URL has credentials, Authorization.
struct ClientRequest {
  // The header replaces the client's default of the same name. It is ignored if `name` or `value`
  // is invalid, or if it is Content-Length or Transfer-Encoding.
  void AddHeader(std::string_view name, std::string_view value);

  std::shared_ptr<const Url> url;
  std::shared_ptr<const std::string> body = {};
  // The limit on the response body after its Content-Encoding is decoded. If unset, the body is
  // discarded, and the response is reported as soon as its headers have arrived.
  std::optional<size_t> max_response_bytes = {};
  // If true, a body over `max_response_bytes` is not an error: the response holds the first
  // `max_response_bytes` bytes and has `body_truncated` set.
  bool truncate_oversized_response = false;
  // If nonzero, it replaces the two fields above for a response whose status is not 2xx. Such a
  // response holds up to this many bytes from the start of its body, for an error message to quote.
  size_t max_error_body_bytes = 0;
  // Lines of the form `NAME: VALUE\r\n`. A caller may append lines that it knows to be valid, such
  // as those that AddHeader() wrote for another request.
  std::string header_lines = {};
};

// Use it only on the loop. Destroying it closes its connections and discards the callbacks.
class Client {
 public:
  // The code of an error tells how far the request got:
  //   PERMISSION_DENIED   the guard rejected every address of the host
  //   UNAVAILABLE         the request was not sent
  //   ABORTED             it may have arrived, but no complete, decodable response did in time
  //   RESOURCE_EXHAUSTED  the response is too large
  using Callback = std::function<void(absl::StatusOr<Response>)>;

  static absl::StatusOr<std::unique_ptr<Client>> Create(const ClientOptions& options,
                                                        EventLoop& loop);
  virtual ~Client() = default;

  // Does not follow redirects. `done` runs on the loop, never inside this call. If the server had
  // closed a reused connection, the request is sent again on a new one.
  virtual void Send(ClientRequest request, Callback done) = 0;
};

}  // namespace subgate::http
