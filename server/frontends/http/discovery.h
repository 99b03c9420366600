// WebSub discovery: finds a topic's hub and self links in an HTTP response.
#pragma once

#include <string>
#include <vector>

#include "server/net/message.h"

namespace subgate::websub {

struct Links {
  std::vector<std::string> hubs;  // At most four valid HTTP or HTTPS URLs.
  std::string self;
};

// Takes the hubs and the self link each from the Link headers or, if those have none, from the
// body: an Atom or RSS feed, a JSON Feed, or the head of an HTML page. The body may be truncated.
// `url` is the base of relative links and the default self link; its credentials appear in no
// result. No XML entity is loaded or expanded. Thread-safe.
Links DiscoverLinks(const http::Response& response, const std::string& url);

// Returns the URLs at which to try `hubs`, in order: the HTTPS ones, then the HTTPS form of the
// HTTP ones that have no explicit port, then the HTTP ones.
std::vector<std::string> RankHubs(const std::vector<std::string>& hubs);

}  // namespace subgate::websub
