// One outbound connection: a libcurl easy handle that runs one transfer at a time to one origin.
#pragma once

#include <curl/curl.h>

#include <array>
#include <chrono>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "server/net/client.h"
#include "server/net/response_builder.h"

struct ssl_st;
struct x509_store_st;

namespace subgate::http {

// The trusted certificate authorities, loaded once for all connections of a client.
using TrustStore = std::shared_ptr<x509_store_st>;

// Loads the system's authorities and, unless it is empty, those in `ca_file`.
absl::StatusOr<TrustStore> LoadTrustStore(const std::string& ca_file);

// Each instance has its own connection cache, which holds its one socket. libcurl 7.88 scans the
// whole cache at the start and the end of each transfer, so a common cache would make the cost of a
// request grow with the number of connections. If the socket was closed, the next transfer opens
// another. Destroying the instance closes it.
class ClientConnection {
 public:
  // These run inside libcurl's callbacks, so they must not call libcurl.
  struct Callbacks {
    // The host name has been resolved, and a socket is being opened.
    std::function<void()> on_resolved;
    // The headers have arrived and the body is not needed, so TakeResponse() may be called early.
    std::function<void()> on_response_ready;
  };

  // `options` and `trust_store` must outlive it.
  ClientConnection(const ClientOptions& options, const TrustStore& trust_store,
                   Callbacks callbacks);
  ~ClientConnection();
  ClientConnection(const ClientConnection&) = delete;
  ClientConnection& operator=(const ClientConnection&) = delete;

  CURL* handle() const { return handle_; }

  // Configures handle() for `request`. The caller then adds the handle to a multi handle.
  void PrepareTransfer(ClientRequest request, std::chrono::milliseconds timeout);
  // Returns the outcome of the transfer, at most once. `result` is libcurl's.
  absl::StatusOr<Response> TakeResponse(CURLcode result);
  // Frees the request after the transfer has ended.
  void ReleaseRequest() { request_ = {}; }

 private:
  template <typename Value>
  void SetOption(CURLoption option, Value value);
  void SetRequestHeaders();
  absl::Status ConvertResult(CURLcode result) const;
  std::string DescribeTlsError() const;

  static curl_socket_t OpenSocket(void* connection, curlsocktype, curl_sockaddr* address);
  static CURLcode ConfigureTls(CURL*, void* ssl_context, void* connection);
  static void OnTlsEvent(const ssl_st* ssl, int event, int value);
  static int OnConnected(void* connection, char*, char*, int, int);
  static size_t OnHeaderLine(char* data, size_t, size_t size, void* connection);
  static size_t OnBodyChunk(char* data, size_t, size_t size, void* connection);

  const ClientOptions& options_;
  const TrustStore& trust_store_;
  const Callbacks callbacks_;
  CURLSH* const connection_cache_;
  CURL* const handle_;

  // The state of the current transfer.
  ClientRequest request_;
  std::string url_;
  std::vector<curl_slist> header_nodes_;  // They point into `request_.header_lines`.
  std::optional<ResponseBuilder> response_;
  std::array<char, CURL_ERROR_SIZE> error_buffer_ = {};
  absl::Status guard_error_;  // For the last address that the guard rejected.
  bool opened_socket_ = false;
  bool request_sent_ = false;
  bool received_close_notify_ = false;
};

}  // namespace subgate::http
