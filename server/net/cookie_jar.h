// The cookies of one redirect chain, as in RFC 6265. Consent pages and load balancers set a cookie
// and then redirect until the client returns it.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "absl/time/time.h"
#include "server/net/message.h"
#include "server/net/url.h"

namespace subgate::http {

// Stricter than a browser in one respect: a cookie is not sent to another port, except between the
// default ports of HTTP and HTTPS.
class CookieJar {
 public:
  // Applies the Set-Cookie headers of a response from `url`.
  void StoreCookies(const Url& url, const Headers& response_headers, absl::Time now);

  // Returns the value of the Cookie header for a request to `url`. It includes the pairs of
  // `caller_cookies`, another such value, whose names no matching cookie has.
  std::string FormatCookieHeader(const Url& url, std::string_view caller_cookies) const;

 private:
  struct Cookie {
    bool Matches(const Url& url) const;

    std::string name;
    std::string value;
    std::string domain;
    std::string path;
    uint16_t port = 0;  // 0 for the scheme's default.
    bool includes_subdomains = false;
    bool requires_https = false;
  };

  void StoreCookie(const Url& url, const std::string& header_value, absl::Time now);

  std::vector<Cookie> cookies_;
};

}  // namespace subgate::http
