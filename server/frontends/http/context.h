// The dependencies that all components of the HTTP frontend share.
#pragma once

#include <cstddef>
#include <memory>
#include <string>

#include "server/auth/authenticator.h"
#include "server/broker/broker.h"
#include "server/frontends/http/metrics.h"
#include "server/frontends/http/options.h"
#include "server/frontends/http/records.h"
#include "server/frontends/http/scheduling.h"
#include "server/frontends/http/url_mapper.h"
#include "server/net/client.h"

namespace subgate::websub {

// How much of a callback's response body is read for an error message.
constexpr size_t kMaxQuotedBodyBytes = 1024;

struct Context {
  // Returns the delay before the next request after `failure_count` failed ones.
  absl::Duration ComputeBackoff(int failure_count) const;

  // Returns true if `record` is permitted only because its anonymous subscriber appeared to be
  // local. It may have been a remote caller behind a proxy that adds no header, so requests to its
  // callback must use `loopback_client`.
  bool IsLimitedToLoopback(const CallbackRecord& record) const;
  // Returns the client for the verifications and denials of `record`.
  http::Client& GetVerificationClient(const CallbackRecord& record) const;

  const Options& options;
  Broker& broker;
  Authenticator& authenticator;
  const Environment& environment;
  EventLoop& loop;
  const WorkerPool& worker_pool;
  const UrlMapper url_mapper;
  const http::AddressGuard address_guard;
  // Random, and persistent across restarts.
  const std::string gateway_id;
  // Each client has its own connections, so verifications cannot use up those of deliveries, and a
  // callback that is limited to loopback cannot reuse a connection to another address.
  std::unique_ptr<http::Client> delivery_client = {};
  std::unique_ptr<http::Client> client = {};           // For verifications and fetches.
  std::unique_ptr<http::Client> loopback_client = {};  // Null unless `url_mapper.is_private()`.
  WebSubMetrics metrics;
};

using http::MakeErrorResponse;
http::Response MakeMethodNotAllowedResponse(const std::string& allowed_methods);

}  // namespace subgate::websub
