#include "server/net/client_connection.h"

#include <netdb.h>
#include <openssl/err.h>
#include <openssl/ssl.h>
#include <sys/socket.h>

#include <algorithm>
#include <system_error>
#include <utility>

#include "absl/strings/escaping.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "server/net/tls_verification.h"
#include "server/util/check.h"
#include "wire/text.h"

namespace subgate::http {
namespace {

constexpr std::string_view kLineBreak = "\r\n";

bool HasHeaderLine(std::string_view header_lines, std::string_view name) {
  for (const absl::string_view line : absl::StrSplit(wire::ToAbsl(header_lines), '\n')) {
    if (line.size() > name.size() && (line[name.size()] == ':' || line[name.size()] == ';') &&
        absl::StartsWithIgnoreCase(line, wire::ToAbsl(name))) {
      return true;
    }
  }
  return false;
}

// An empty `value` only stops libcurl from adding its own header of that name.
void AddDefaultHeaderLine(std::string& header_lines, std::string_view name,
                          std::string_view value) {
  if (HasHeaderLine(header_lines, name)) return;
  header_lines.append(name).append(": ").append(value).append(kLineBreak);
}

absl::Status CheckSocketAddress(const AddressGuard& guard, const curl_sockaddr& address) {
  std::array<char, NI_MAXHOST> host = {};
  if (getnameinfo(&address.addr, address.addrlen, host.data(), host.size(), nullptr, 0,
                  NI_NUMERICHOST) != 0 ||
      !ParseIpAddress(host.data())) {
    return absl::PermissionDeniedError("the host's address is not an IP address");
  }
  return guard.CheckHost(host.data());
}

}  // namespace

void ClientRequest::AddHeader(std::string_view name, std::string_view value) {
  if (!IsHeaderName(name) || !IsHeaderValue(value) ||
      absl::EqualsIgnoreCase(wire::ToAbsl(name), "Content-Length") ||
      absl::EqualsIgnoreCase(wire::ToAbsl(name), "Transfer-Encoding")) {
    return;
  }
  header_lines.append(name);
  if (value.find_first_not_of(" \t") == std::string_view::npos) {
    header_lines.push_back(';');  // libcurl's notation for an empty value.
  } else {
    header_lines.append(": ").append(value);
  }
  header_lines.append(kLineBreak);
}

absl::StatusOr<TrustStore> LoadTrustStore(const std::string& ca_file) {
  TrustStore store(X509_STORE_new(), X509_STORE_free);
  X509_STORE_set_default_paths(store.get());
  if (ca_file.empty() || X509_STORE_load_file(store.get(), ca_file.c_str()) == 1) return store;
  const unsigned long error = ERR_get_error();
  ERR_clear_error();
  const std::string reason = ERR_SYSTEM_ERROR(error)
                                 ? std::generic_category().message(ERR_GET_REASON(error))
                                 : "the file holds no valid certificate";
  return absl::InvalidArgumentError(
      absl::StrCat("cannot read PEM certificates from ", wire::Quote(ca_file), ": ", reason));
}

template <typename Value>
void ClientConnection::SetOption(CURLoption option, Value value) {
  SUBGATE_CHECK(curl_easy_setopt(handle_, option, value) == CURLE_OK);
}

ClientConnection::ClientConnection(const ClientOptions& options, const TrustStore& trust_store,
                                   Callbacks callbacks)
    : options_(options),
      trust_store_(trust_store),
      callbacks_(std::move(callbacks)),
      connection_cache_(curl_share_init()),
      handle_(curl_easy_init()) {
  constexpr const char* kNone = nullptr;
  SUBGATE_CHECK(curl_share_setopt(connection_cache_, CURLSHOPT_SHARE, CURL_LOCK_DATA_CONNECT) ==
                CURLSHE_OK);
  SetOption(CURLOPT_SHARE, connection_cache_);
  SetOption(CURLOPT_ERRORBUFFER, error_buffer_.data());
  SetOption(CURLOPT_NOSIGNAL, 1L);
  // Otherwise a transfer that times out during a DNS lookup blocks the loop until the lookup ends.
  SetOption(CURLOPT_QUICK_EXIT, 1L);
  SetOption(CURLOPT_UPLOAD_BUFFERSIZE, 16L << 10);

  SetOption(CURLOPT_PROTOCOLS_STR, "http,https");
  SetOption(CURLOPT_HTTP_VERSION, long{CURL_HTTP_VERSION_1_1});
  SetOption(CURLOPT_PATH_AS_IS, 1L);
  SetOption(CURLOPT_USERAGENT, "subgate");
  // Setting both options, even to empty strings, makes libcurl ignore the proxy variables.
  SetOption(CURLOPT_PROXY, options.proxy_url.c_str());
  SetOption(CURLOPT_NOPROXY, "");
  SetOption(CURLOPT_SUPPRESS_CONNECT_HEADERS, 1L);

  // ConfigureTls() supplies the authorities, which libcurl would load for each connection.
  SetOption(CURLOPT_CAINFO, kNone);
  SetOption(CURLOPT_CAPATH, kNone);
  SetOption(CURLOPT_SSLVERSION, long{CURL_SSLVERSION_TLSv1_2});
  SetOption(CURLOPT_SSL_CTX_FUNCTION, ConfigureTls);
  SetOption(CURLOPT_SSL_CTX_DATA, this);

  SetOption(CURLOPT_OPENSOCKETFUNCTION, OpenSocket);
  SetOption(CURLOPT_OPENSOCKETDATA, this);
  SetOption(CURLOPT_PREREQFUNCTION, OnConnected);
  SetOption(CURLOPT_PREREQDATA, this);
  SetOption(CURLOPT_HEADERFUNCTION, OnHeaderLine);
  SetOption(CURLOPT_HEADERDATA, this);
  SetOption(CURLOPT_WRITEFUNCTION, OnBodyChunk);
  SetOption(CURLOPT_WRITEDATA, this);
}

ClientConnection::~ClientConnection() {
  curl_easy_cleanup(handle_);
  curl_share_cleanup(connection_cache_);
}

void ClientConnection::PrepareTransfer(ClientRequest request, std::chrono::milliseconds timeout) {
  request_ = std::move(request);
  response_.emplace(request_);
  guard_error_ = absl::OkStatus();
  opened_socket_ = false;
  request_sent_ = false;
  received_close_notify_ = false;

  const Url& url = *request_.url;
  url_.assign(url.https ? "https://" : "http://").append(url.authority).append(url.target);
  SetOption(CURLOPT_URL, url_.c_str());
  // A timeout of zero would mean no limit.
  SetOption(CURLOPT_TIMEOUT_MS, std::max<long>(timeout.count(), 1));
  if (request_.body != nullptr) {
    SetOption(CURLOPT_POSTFIELDSIZE_LARGE, static_cast<curl_off_t>(request_.body->size()));
    SetOption(CURLOPT_POSTFIELDS, request_.body->data());
  } else {
    SetOption(CURLOPT_HTTPGET, 1L);
  }
  SetRequestHeaders();
}

void ClientConnection::SetRequestHeaders() {
  std::string& lines = request_.header_lines;
  if (const std::string& credentials = request_.url->credentials; !credentials.empty()) {
    AddDefaultHeaderLine(lines, "Authorization", "Basic " + absl::Base64Escape(credentials));
  }
  if (request_.max_response_bytes) {
    AddDefaultHeaderLine(lines, "Accept-Encoding", kSupportedEncodings);
  }
  if (request_.body != nullptr) {
    AddDefaultHeaderLine(lines, "Content-Type", "");
    AddDefaultHeaderLine(lines, "Expect", "");
  }

  // Null-terminating each line in place lets libcurl's list point into `lines` without copies.
  header_nodes_.clear();
  size_t line_start = 0;
  while (line_start < lines.size()) {
    const size_t line_end = lines.find(kLineBreak, line_start);
    SUBGATE_CHECK(line_end != std::string::npos);
    lines[line_end] = '\0';
    header_nodes_.push_back({.data = &lines[line_start], .next = nullptr});
    line_start = line_end + kLineBreak.size();
  }
  for (size_t i = 1; i < header_nodes_.size(); ++i) header_nodes_[i - 1].next = &header_nodes_[i];
  SetOption(CURLOPT_HTTPHEADER, header_nodes_.empty() ? nullptr : header_nodes_.data());
}

absl::StatusOr<Response> ClientConnection::TakeResponse(CURLcode result) {
  return response_->Build(ConvertResult(result));
}

absl::Status ClientConnection::ConvertResult(CURLcode result) const {
  if (result == CURLE_OK) {
    // libcurl accepts a plain TCP close here, which anyone on the network path can cause.
    if (request_.url->https && response_->IsDelimitedByClose() && !received_close_notify_) {
      return absl::AbortedError(
          "the response may be truncated: it has no length, and TLS ended without a closure alert");
    }
    return absl::OkStatus();
  }
  const std::string detail = error_buffer_[0] != '\0' ? wire::Quote(error_buffer_.data()) : "";
  const std::string description =
      absl::StrCat(curl_easy_strerror(result), detail.empty() ? "" : ": ", detail);
  const std::string timeout = absl::FormatDuration(options_.timeout);
  if (request_sent_) {
    return absl::AbortedError(result == CURLE_OPERATION_TIMEDOUT
                                  ? "no response within " + timeout
                                  : "no complete response: " + description);
  }
  if (!guard_error_.ok() && !opened_socket_) return guard_error_;

  const char* const via_proxy = options_.proxy_url.empty() ? "" : " through the proxy";
  long system_error = 0;
  curl_easy_getinfo(handle_, CURLINFO_OS_ERRNO, &system_error);
  switch (result) {
    case CURLE_COULDNT_RESOLVE_HOST:
      return absl::UnavailableError("cannot resolve " + request_.url->host);
    case CURLE_OPERATION_TIMEDOUT:
      return absl::UnavailableError(absl::StrCat("cannot connect", via_proxy, " within ", timeout));
    case CURLE_PEER_FAILED_VERIFICATION:
    case CURLE_SSL_CONNECT_ERROR:
      return absl::UnavailableError("TLS failed: " + DescribeTlsError());
    default:
      return absl::UnavailableError(
          absl::StrCat("cannot connect", via_proxy, ": ",
                       result == CURLE_COULDNT_CONNECT && system_error != 0
                           ? std::generic_category().message(static_cast<int>(system_error))
                           : description));
  }
}

std::string ClientConnection::DescribeTlsError() const {
  long verify_result = X509_V_OK;
  curl_easy_getinfo(handle_, CURLINFO_SSL_VERIFYRESULT, &verify_result);
  if (verify_result > X509_V_ERR_UNSPECIFIED) return X509_verify_cert_error_string(verify_result);
  return wire::Quote(error_buffer_.data());
}

// libcurl calls this for each address that it tries, so a name cannot resolve to another address
// between the check and the connection.
curl_socket_t ClientConnection::OpenSocket(void* connection, curlsocktype, curl_sockaddr* address) {
  ClientConnection& self = *static_cast<ClientConnection*>(connection);
  self.request_sent_ = false;  // libcurl reconnects if the server had closed the reused socket.
  self.received_close_notify_ = false;
  self.callbacks_.on_resolved();
  const bool is_proxy_address = !self.options_.proxy_url.empty();
  if (!is_proxy_address) {
    self.guard_error_ = CheckSocketAddress(self.options_.guard, *address);
    if (!self.guard_error_.ok()) return CURL_SOCKET_BAD;
  }
  self.opened_socket_ = true;
  return socket(address->family, address->socktype | SOCK_CLOEXEC, address->protocol);
}

CURLcode ClientConnection::ConfigureTls(CURL*, void* ssl_context, void* connection) {
  const ClientConnection& self = *static_cast<ClientConnection*>(connection);
  auto* const context = static_cast<SSL_CTX*>(ssl_context);
  SSL_CTX_set_app_data(context, connection);
  SSL_CTX_set_info_callback(context, OnTlsEvent);
  const bool configured =
      SSL_CTX_set1_verify_cert_store(context, self.trust_store_.get()) == 1 &&
      RequireCertificateHost(SSL_CTX_get0_param(context), self.request_.url->host);
  return configured ? CURLE_OK : CURLE_SSL_CONNECT_ERROR;
}

void ClientConnection::OnTlsEvent(const SSL* ssl, int event, int value) {
  const int alert = value & 0xff;
  if (event != SSL_CB_READ_ALERT || alert != SSL_AD_CLOSE_NOTIFY) return;
  void* const connection = SSL_CTX_get_app_data(SSL_get_SSL_CTX(ssl));
  static_cast<ClientConnection*>(connection)->received_close_notify_ = true;
}

int ClientConnection::OnConnected(void* connection, char*, char*, int, int) {
  static_cast<ClientConnection*>(connection)->request_sent_ = true;
  return CURL_PREREQFUNC_OK;
}

size_t ClientConnection::OnHeaderLine(char* data, size_t, size_t size, void* connection) {
  ClientConnection& self = *static_cast<ClientConnection*>(connection);
  const bool had_headers = self.response_->has_headers();
  if (!self.response_->AddHeaderLine({data, size})) return CURL_WRITEFUNC_ERROR;
  if (!had_headers && self.response_->is_discarding_body()) self.callbacks_.on_response_ready();
  return size;
}

size_t ClientConnection::OnBodyChunk(char* data, size_t, size_t size, void* connection) {
  ClientConnection& self = *static_cast<ClientConnection*>(connection);
  return self.response_->AddBodyChunk({data, size}) ? size : CURL_WRITEFUNC_ERROR;
}

}  // namespace subgate::http
