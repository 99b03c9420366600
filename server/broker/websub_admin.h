// The WebSub calls of AdminService. The HTTP frontend implements them, and the gRPC frontend serves
// them.
#pragma once

#include "absl/status/status.h"

namespace subgate {

namespace v1 {
class AddWebhookRequest;
class AddWebhookResponse;
class ListCallbacksRequest;
class ListCallbacksResponse;
class DeleteCallbackRequest;
class CreateFollowRequest;
class CreateFollowResponse;
class ListFollowsRequest;
class ListFollowsResponse;
class DeleteFollowRequest;
}  // namespace v1

// Thread-safe. Calls block on the disk, so do not make them on an event loop.
class WebSubAdmin {
 public:
  virtual ~WebSubAdmin() = default;

  virtual absl::Status AddWebhook(const v1::AddWebhookRequest& request,
                                  v1::AddWebhookResponse& response) = 0;
  virtual absl::Status ListCallbacks(const v1::ListCallbacksRequest& request,
                                     v1::ListCallbacksResponse& response) = 0;
  virtual absl::Status DeleteCallback(const v1::DeleteCallbackRequest& request) = 0;
  virtual absl::Status CreateFollow(const v1::CreateFollowRequest& request,
                                    v1::CreateFollowResponse& response) = 0;
  virtual absl::Status ListFollows(const v1::ListFollowsRequest& request,
                                   v1::ListFollowsResponse& response) = 0;
  virtual absl::Status DeleteFollow(const v1::DeleteFollowRequest& request) = 0;
};

}  // namespace subgate
