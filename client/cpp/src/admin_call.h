// Calls AdminService methods with generated messages.
#pragma once

#include <google/protobuf/message_lite.h>

#include <string>

#include "absl/status/statusor.h"
#include "subgate/client.h"

namespace subgate::client {

// The gateway's maximum `page_size`.
constexpr int kAdminPageSize = 1000;

template <typename Response>
absl::StatusOr<Response> CallAdmin(Client& client, const std::string& method,
                                   const google::protobuf::MessageLite& request) {
  const absl::StatusOr<std::string> encoded =
      client.Call("/subgate.v1.AdminService/" + method, request.SerializeAsString());
  if (!encoded.ok()) return encoded.status();
  Response response;
  if (response.ParseFromString(*encoded)) return response;
  return absl::InternalError("cannot parse the gateway's response to " + method);
}

// Calls a List method repeatedly and passes each response to `visit`, until the last page or until
// `visit` returns false.
template <typename Response, typename Request, typename Visit>
absl::Status ForEachPage(Client& client, const std::string& method, Request request, Visit visit) {
  request.set_page_size(kAdminPageSize);
  do {
    const absl::StatusOr<Response> page = CallAdmin<Response>(client, method, request);
    if (!page.ok()) return page.status();
    if (!visit(*page)) break;
    request.set_page_token(page->next_page_token());
  } while (!request.page_token().empty());
  return absl::OkStatus();
}

}  // namespace subgate::client
