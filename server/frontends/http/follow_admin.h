// The AdminService calls that create, list and delete follows.
#pragma once

#include <string>

#include "absl/status/status.h"
#include "server/broker/websub_admin.h"
#include "server/frontends/http/follower.h"
#include "server/frontends/http/health_replicator.h"

namespace subgate::websub {

// Thread-safe. Each call blocks until the event loop has handled it.
class FollowAdmin {
 public:
  FollowAdmin(Context& context, Follower& follower, const HealthReplicator& health_replicator)
      : context_(context), follower_(follower), health_replicator_(health_replicator) {}

  absl::Status CreateFollow(const v1::CreateFollowRequest& request,
                            v1::CreateFollowResponse& response);
  absl::Status ListFollows(const v1::ListFollowsRequest& request,
                           v1::ListFollowsResponse& response);
  absl::Status DeleteFollow(const v1::DeleteFollowRequest& request);

 private:
  // Returns an error if the settings file declares the follow `id`.
  absl::Status CheckNotDeclared(const std::string& id) const;

  Context& context_;
  Follower& follower_;
  const HealthReplicator& health_replicator_;
};

// Returns this gateway's own view of `follow`.
Health GetFollowHealth(const Follow& follow);

}  // namespace subgate::websub
