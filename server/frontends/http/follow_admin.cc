#include "server/frontends/http/follow_admin.h"

#include "server/frontends/http/admin_util.h"
#include "server/util/status_macros.h"
#include "subgate/v1/websub.pb.h"
#include "wire/error.h"

namespace subgate::websub {
namespace {

FollowSpec ConvertToSpec(const v1::FollowConfig& config) {
  FollowSpec spec = {.url = config.url(),
                     .subject = config.subject(),
                     .hub = config.hub(),
                     .topic = config.topic(),
                     .headers = {config.headers().begin(), config.headers().end()},
                     .poll = config.poll()};
  if (config.has_poll_interval()) {
    spec.poll_interval = absl::Seconds(config.poll_interval().seconds()) +
                         absl::Nanoseconds(config.poll_interval().nanos());
  }
  return spec;
}

v1::Follow DescribeFollow(const std::string& id, const Follow& follow,
                          const HealthReplicator& health_replicator) {
  const FollowRecord& record = follow.record();
  v1::Follow proto;
  proto.set_id(id);
  proto.set_url(RedactUrl(record.spec.url));
  proto.set_subject(record.spec.subject);
  proto.set_hub(RedactUrl(record.hub));
  proto.set_declared(record.declared);
  SetHealth(health_replicator.GetHealth(id, GetFollowHealth(follow)), proto);
  SetExpireTime(record.expiry, proto);
  return proto;
}

}  // namespace

absl::Status FollowAdmin::CreateFollow(const v1::CreateFollowRequest& request,
                                       v1::CreateFollowResponse& response) {
  const FollowSpec spec = ConvertToSpec(request.config());
  SUBGATE_RETURN_IF_ERROR(CheckFollowSpec(spec));
  SUBGATE_RETURN_IF_ERROR(CheckTargetUrl(context_, spec.hub.empty() ? spec.url : spec.hub));
  const std::string id = FollowRecord{.spec = spec}.ComputeId();
  const auto create = [&](const StatusCallback& done) {
    if (const absl::Status status = CheckNotDeclared(id); !status.ok()) return done(status);
    follower_.PutFollow(spec, /*declared=*/false, done);
    *response.mutable_follow() =
        DescribeFollow(id, *follower_.follows().at(id), health_replicator_);
  };
  return RunOnCurrentRecord(context_, follower_.record_store(), id, create);
}

absl::Status FollowAdmin::ListFollows(const v1::ListFollowsRequest& request,
                                      v1::ListFollowsResponse& response) {
  const auto add_follow = [&](const std::string& id, const auto& follow) {
    *response.add_follows() = DescribeFollow(id, *follow, health_replicator_);
  };
  context_.loop.RunAndWait(
      [&] { response.set_next_page_token(VisitPage(follower_.follows(), request, add_follow)); });
  return absl::OkStatus();
}

absl::Status FollowAdmin::DeleteFollow(const v1::DeleteFollowRequest& request) {
  const std::string& id = request.id();
  const auto remove = [&](const StatusCallback& done) {
    if (!follower_.follows().contains(id)) return done(MakeNotFoundError("follow", id));
    if (const absl::Status status = CheckNotDeclared(id); !status.ok()) return done(status);
    follower_.RemoveFollow(id, done);
  };
  return RunOnCurrentRecord(context_, follower_.record_store(), id, remove);
}

absl::Status FollowAdmin::CheckNotDeclared(const std::string& id) const {
  const auto found = follower_.follows().find(id);
  if (found == follower_.follows().end() || !found->second->record().declared) {
    return absl::OkStatus();
  }
  return wire::Error(wire::Reason::kInvalidArgument,
                     id + " is declared in the settings file; change it there and restart");
}

Health GetFollowHealth(const Follow& follow) {
  return {static_cast<int>(follow.GetState()), follow.FormatLastError()};
}

}  // namespace subgate::websub
