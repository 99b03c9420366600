#include "server/frontends/http/follower.h"

#include <functional>
#include <utility>
#include <vector>

#include "server/frontends/http/crypto.h"
#include "server/frontends/http/records.h"
#include "server/util/check.h"

namespace subgate::websub {

Follower::Follower(Context& context, LeadershipMonitor& leadership, ContentPublisher& publisher,
                   const RecordStore::Records& stored_records)
    : record_store_(context, kFollowKeyPrefix, stored_records,
                    std::bind_front(&Follower::ApplyRemoteChange, this)),
      change_publisher_(context, publisher),
      dependencies_{context, leadership, record_store_, change_publisher_} {
  for (const auto& [id, encoded_record] : stored_records) {
    follows_[id] = std::make_unique<Follow>(dependencies_, FollowRecord::Decode(encoded_record));
  }
  if (leadership.is_leader()) ReconcileDeclaredFollows();
  leadership.AddListener([this] {
    for (const auto& [id, follow] : follows_) follow->Restart();
    if (dependencies_.leadership.is_leader()) ReconcileDeclaredFollows();
  });
}

void Follower::PutFollow(const FollowSpec& spec, bool declared, StatusCallback done) {
  const FollowRecord record = {.spec = spec, .instance_id = GenerateRandomToken()};
  std::unique_ptr<Follow>& follow = follows_[record.ComputeId()];
  if (follow == nullptr) follow = std::make_unique<Follow>(dependencies_, record);
  follow->SetSpec(spec, declared, std::move(done));
}

void Follower::RemoveFollow(const std::string& id, StatusCallback done) {
  StopFollow(id).DeleteAndUnsubscribe(std::move(done));
}

void Follower::ServeCallback(http::Request request, const http::Responder& respond) {
  const std::string token = request.path.substr(kCallbacksPath.size());
  const bool is_push = request.method == "POST";
  if (Follow* const follow = FindByCallbackToken(token); follow != nullptr && is_push) {
    return follow->ServeCallback(std::move(request), respond);
  }
  // The hub may be reacting to a request that another gateway has only just stored and sent.
  record_store_.RefreshAll(
      [this, token, is_push, respond, request = std::move(request)](const absl::Status& status) {
        if (!status.ok()) return respond(MakeErrorResponse(status));
        if (Follow* const follow = FindByCallbackToken(token)) {
          return follow->ServeCallback(request, respond);
        }
        // 410 tells the hub to delete the subscription.
        respond(http::MakeTextResponse(is_push ? 410 : 404, "there is no such callback"));
      });
}

void Follower::ReconcileDeclaredFollows() {
  std::map<std::string, FollowSpec> specs_to_put;
  for (const FollowSpec& spec : dependencies_.context.options.follows) {
    specs_to_put[FollowRecord{.spec = spec}.ComputeId()] = spec;
  }
  std::vector<std::string> ids_to_remove;
  for (const auto& [id, follow] : follows_) {
    if (!follow->record().declared) continue;
    const auto found = specs_to_put.find(id);
    if (found == specs_to_put.end()) {
      ids_to_remove.push_back(id);
    } else if (found->second == follow->record().spec) {
      specs_to_put.erase(found);
    }
  }
  for (const std::string& id : ids_to_remove) RemoveFollow(id, nullptr);
  for (const auto& [id, spec] : specs_to_put) PutFollow(spec, /*declared=*/true, nullptr);
}

void Follower::ApplyRemoteChange(const std::string& id,
                                 const std::optional<std::string>& encoded_record) {
  const auto found = follows_.find(id);
  if (!encoded_record) {
    if (found != follows_.end()) StopFollow(id).AwaitUnsubscribeVerification();
  } else if (found == follows_.end()) {
    follows_[id] = std::make_unique<Follow>(dependencies_, FollowRecord::Decode(*encoded_record));
  } else {
    found->second->ApplyRemoteRecord(FollowRecord::Decode(*encoded_record));
  }
}

Follow& Follower::StopFollow(const std::string& id) {
  auto node = follows_.extract(id);
  SUBGATE_CHECK(!node.empty());
  const auto position = stopped_follows_.insert(stopped_follows_.end(), std::move(node.mapped()));
  Follow& follow = **position;
  follow.Stop([this, position] { stopped_follows_.erase(position); });
  return follow;
}

Follow* Follower::FindByCallbackToken(std::string_view token) const {
  for (const auto& [id, follow] : follows_) {
    if (follow->HasCallbackToken(token)) return follow.get();
  }
  for (const auto& follow : stopped_follows_) {
    if (follow->HasCallbackToken(token)) return follow.get();
  }
  return nullptr;
}

}  // namespace subgate::websub
