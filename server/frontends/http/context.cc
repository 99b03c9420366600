#include "server/frontends/http/context.h"

#include "server/util/backoff.h"

namespace subgate::websub {

absl::Duration Context::ComputeBackoff(int failure_count) const {
  return subgate::ComputeBackoff(failure_count, options.min_backoff, options.max_backoff);
}

bool Context::IsLimitedToLoopback(const CallbackRecord& record) const {
  if (!url_mapper.is_private() || record.is_webhook() || !record.owner.empty()) return false;
  const auto remote_caller = authenticator.FindPrincipal(ListenerType::kProxiedHttp, "");
  return !remote_caller.ok() || !(*remote_caller)->CheckReadAll({&record.pattern, 1}).ok();
}

http::Client& Context::GetVerificationClient(const CallbackRecord& record) const {
  return IsLimitedToLoopback(record) ? *loopback_client : *client;
}

http::Response MakeMethodNotAllowedResponse(const std::string& allowed_methods) {
  http::Response response = http::MakeTextResponse(405, "this path allows only " + allowed_methods);
  response.headers.emplace_back("Allow", allowed_methods);
  return response;
}

}  // namespace subgate::websub
