// HTTP requests that follow redirects, and the interpretation of failed responses.
#pragma once

#include <cstddef>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "server/net/client.h"

namespace subgate::http {

struct FetchRequest {
  // Its credentials are sent only to its own origin.
  std::string url;
  // Sent only to the origin of `url`, since they may hold credentials.
  Headers headers = {};
  // Sent to every origin, unless `headers` has a header of the same name for that request.
  Headers cross_origin_headers = {};
  // If set, it is POSTed, and only the redirects 307 and 308 are followed.
  std::optional<Form> form = {};
  size_t max_response_bytes = 64 << 10;
  // As in ClientRequest.
  bool truncate_oversized_response = false;
};

// `final_url` is the URL of the last request, without credentials.
using FetchCallback = std::function<void(absl::StatusOr<Response>, const std::string& final_url)>;

// Follows up to five redirects, each through the address guard, and none from HTTPS to HTTP.
// Cookies that a redirect sets are returned for the rest of the chain. `done` runs on the client's
// event loop, and inside this call if `request.url` is invalid.
void Fetch(Client& client, FetchRequest request, FetchCallback done);

// Returns `url` without its `USER:PASSWORD@`, and otherwise unchanged.
std::string RemoveCredentials(std::string_view url);

// Returns the delay in the response's Retry-After header, in either form, or zero without one.
absl::Duration RetryAfter(const Response& response, absl::Time now);

// Returns the strings that may be credentials in a request to `url` with `headers`: the URL's user,
// password and query values, and the header values, whole and in parts.
std::vector<std::string> CollectSecrets(std::string_view url, const Headers& headers);

// Returns the start of `text`, which a peer sent, in quotes and safe for a log line. Each
// occurrence of one of `secrets` is replaced, since servers echo credentials in their errors.
std::string QuotePeerText(std::string_view text, const std::vector<std::string>& secrets);

// Describes a failed request for a log or a listing: the client's error, or the HTTP status and the
// start of the response body without `secrets`.
std::string DescribeFailure(const absl::StatusOr<Response>& response,
                            const std::vector<std::string>& secrets = {});

}  // namespace subgate::http
