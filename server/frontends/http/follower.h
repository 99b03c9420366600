// The registry of follows, and the handler of /callbacks/TOKEN.
#pragma once

#include <list>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "server/frontends/http/change_publisher.h"
#include "server/frontends/http/follow.h"

namespace subgate::websub {

// Use this class only on the event loop.
class Follower {
 public:
  using FollowMap = std::map<std::string, std::unique_ptr<Follow>>;  // By id.

  // Resumes the follows in `stored_records`. A gateway that becomes the leader makes the declared
  // follows match its settings file.
  Follower(Context& context, LeadershipMonitor& leadership, ContentPublisher& publisher,
           const RecordStore::Records& stored_records);

  // Adds a follow, or updates the one with the same URL and subject. `done` may be empty, and runs
  // once the change is stored.
  void PutFollow(const FollowSpec& spec, bool declared, StatusCallback done);
  // The follow `id` must exist.
  void RemoveFollow(const std::string& id, StatusCallback done);

  void ServeCallback(http::Request request, const http::Responder& respond);

  const FollowMap& follows() const { return follows_; }
  RecordStore& record_store() { return record_store_; }

 private:
  void ReconcileDeclaredFollows();
  // `encoded_record` is what another gateway has stored, or nothing if it has deleted the follow.
  void ApplyRemoteChange(const std::string& id, const std::optional<std::string>& encoded_record);
  // Stops the follow `id` and moves it to `stopped_follows_`.
  Follow& StopFollow(const std::string& id);
  Follow* FindByCallbackToken(std::string_view token) const;

  RecordStore record_store_;
  ChangePublisher change_publisher_;
  const Follow::Dependencies dependencies_;
  FollowMap follows_;
  // Removed follows whose hub may still verify the unsubscription.
  std::list<std::unique_ptr<Follow>> stopped_follows_;
};

}  // namespace subgate::websub
