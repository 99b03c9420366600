// HTTP requests and responses, with their bodies in memory.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/status.h"

namespace subgate::http {

// Name and value pairs, in the order sent. A name may repeat. The functions below compare names
// without regard to case.
using Headers = std::vector<std::pair<std::string, std::string>>;

// Returns the first value of the header `name`.
std::optional<std::string_view> FindHeader(const Headers& headers, std::string_view name);
// Returns the comma-separated elements of all values of the header `name`, in lower case.
std::vector<std::string> GetHeaderTokens(const Headers& headers, std::string_view name);
void RemoveHeader(Headers& headers, std::string_view name);

// Return true if the text is valid as a header name or value, and so cannot inject another header.
bool IsHeaderName(std::string_view name);
bool IsHeaderValue(std::string_view value);

// A request that the server received.
struct Request {
  std::string method;
  std::string path;   // Percent-encoded.
  std::string query;  // Percent-encoded, without the `?`.
  Headers headers;
  std::string body;  // After its Content-Encoding was decoded.
  std::string peer;  // The client's IP address.
  // The URI and DNS names of a verified client certificate or, if it has none, its common name.
  std::vector<std::string> certificate_names = {};
  // The body as it was sent, if it had a Content-Encoding.
  std::optional<std::string> encoded_body = {};
  bool is_http_1_0 = false;
};

struct Response {
  int status = 200;
  Headers headers = {};
  std::string body = {};
  // Set by the client if `body` is only the start of what the server sent.
  bool body_truncated = false;

  bool ok() const { return status / 100 == 2; }
};

// Returns a plain-text response whose body is `line` and a line break.
Response MakeTextResponse(int status, std::string_view line);

// Returns the response for the error `status`, with its reason in the header Subgate-Reason.
Response MakeErrorResponse(const absl::Status& status);

// Returns true if the Host header is absent, `name`, localhost or an IP address. A request that a
// browser sends after DNS rebinding has none of these.
bool IsAddressedDirectly(const Request& request, std::string_view name = "localhost");

// Returns true if a reverse proxy appears to have forwarded the request, so that its client is
// remote even if its connection is local. nginx's default is to add no header but to use HTTP/1.0.
bool IsProxied(const Request& request);

}  // namespace subgate::http
