// Builds the gateway's public URLs, maps WebSub topics to subjects, and checks the origin of
// requests against those URLs.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "server/frontends/http/options.h"
#include "server/net/message.h"
#include "server/net/url.h"

namespace subgate::websub {

constexpr std::string_view kHubPath = "/hub";
constexpr std::string_view kTopicsPath = "/topics/";
constexpr std::string_view kCallbacksPath = "/callbacks/";

// Immutable.
class UrlMapper {
 public:
  // `options` must be valid. `listen_address` is the IP:PORT of the HTTP server.
  UrlMapper(const Options& options, const std::string& listen_address, bool listens_on_loopback,
            bool uses_tls);

  // Returns true if the port is on loopback and has no public URL.
  bool is_private() const { return is_private_; }

  std::string GetTopicUrl(std::string_view pattern) const;
  std::string GetCallbackUrl(const std::string& token) const;
  // Returns the value of a Link header with this gateway as the hub and `topic` as self.
  std::string FormatLinkHeader(std::string_view topic) const;

  // Returns the subject or pattern for a `hub.topic`:
  //   a topic URL of this gateway        the part after /topics/, percent-decoded
  //   a subject or pattern without ://   the topic itself
  //   anything else                      `_WEB.` and the topic, percent-encoded into one token
  absl::StatusOr<std::string> MapTopicToPattern(const std::string& topic) const;
  bool IsLocalTopicUrl(const std::string& topic) const {
    return ParseLocalTopicUrl(topic).has_value();
  }

  // Returns true if `topic` is a URL at or below one of `Options::public_ping_prefixes`.
  bool AllowsPublicPing(const std::string& topic) const;

  // Rejects a request that a web page made the user's browser send.
  absl::Status CheckNotFromPage(const http::Request& request) const;
  // Rejects a Host header that does not name this gateway, as after DNS rebinding.
  absl::Status CheckHostHeader(const http::Request& request) const;

 private:
  // Returns the pattern in `topic`, if it is a topic URL of this gateway.
  std::optional<std::string> ParseLocalTopicUrl(const std::string& topic) const;

  const bool is_private_;
  const bool knows_host_name_;  // False off loopback without a public URL.
  const std::string base_url_;  // Without a trailing slash.
  const http::Url topics_url_;
  std::vector<http::Url> public_ping_prefixes_;
};

}  // namespace subgate::websub
