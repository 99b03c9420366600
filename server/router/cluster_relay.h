// The interface through which a router reaches the routers of other gateways.
#pragma once

#include <functional>
#include <string>
#include <string_view>

#include "server/broker/batch.h"
#include "server/broker/publish.h"

namespace subgate::router {

// The cluster subscription that delivered a message: one for the plain subscribers of `pattern`, or
// one for a member of `group`. If both are empty, the message is a reply.
struct Origin {
  std::string pattern = {};
  std::string group = {};

  bool operator==(const Origin&) const = default;
};

// With a relay, all requests are sent through it, even if a responder is local. Its functions are
// called with no lock held.
struct ClusterRelay {
  // The prefix of this gateway's reply addresses.
  std::string inbox_prefix;
  // Like Requester::Send(), for requests that already have reply addresses. It reports failures to
  // LiveRouter::FailRequest().
  std::function<Flow(Batch, PublisherState*, std::function<void()> resume)> send_requests;
  // Receives the messages for which `group` has no member on this gateway.
  std::function<void(Batch, std::string_view group)> reroute;
};

}  // namespace subgate::router
