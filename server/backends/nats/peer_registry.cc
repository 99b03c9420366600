#include "server/backends/nats/peer_registry.h"

#include <algorithm>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "server/backends/nats/encoding.h"
#include "wire/error.h"
#include "wire/subject.h"
#include "wire/text.h"

namespace subgate::nats {
namespace {

// Queries do not wait for a peer whose last heartbeat is older than this.
constexpr absl::Duration kHeartbeatTimeout = absl::Seconds(5);
// An unresponsive peer is kept this long, so that a gap is detected when a partition heals.
constexpr absl::Duration kPeerRetention = absl::Hours(24);
constexpr size_t kMaxPeerCount = 100'000;
constexpr size_t kMaxPeerNameLength = 64;
constexpr absl::Duration kQueryTimeout = absl::Seconds(2);
constexpr size_t kMaxPendingQueries = 50'000;

std::string MakeBroadcastSubject() { return absl::StrCat(kPrivatePrefix, "live.all"); }
std::string MakePeerSubject(const std::string& gateway_name) {
  return absl::StrCat(kPrivatePrefix, "live.to.", gateway_name);
}

bool IsValidPeerName(const std::string& name) {
  return !name.empty() && name.size() <= kMaxPeerNameLength &&
         std::ranges::all_of(name, absl::ascii_isalnum);
}

uint64_t ParseNumberOrZero(const std::string& word) {
  uint64_t number = 0;
  return absl::SimpleAtoi(word, &number) ? number : 0;
}

}  // namespace

std::vector<std::string> GetCatchAllPatterns() {
  return {">", absl::StrCat(wire::ToAbsl(wire::kEventsToken), ".>")};
}

PeerRegistry::PeerRegistry(std::string gateway_name, Connection& connection,
                           router::LiveRouter& router, const Environment& environment,
                           std::function<void()> flush_inbound)
    : gateway_name_(std::move(gateway_name)),
      connection_(connection),
      router_(router),
      clock_(environment.clock),
      flush_inbound_(std::move(flush_inbound)),
      metrics_(environment.metrics) {}

void PeerRegistry::Start() {
  for (const std::string& subject : {MakeBroadcastSubject(), MakePeerSubject(gateway_name_)}) {
    subscriptions_.push_back(connection_.Subscribe(
        subject, "", [this](const InboundMessage& message) { HandleMessage(message); }));
  }
}

void PeerRegistry::Stop() {
  subscriptions_.clear();
  absl::flat_hash_map<uint64_t, PendingQuery> queries;
  {
    const Lock lock(mutex_);
    queries.swap(queries_);
    metrics_.gateways.Add(-static_cast<int64_t>(live_gateway_count_));
    live_gateway_count_ = 0;
  }
  for (auto& [id, query] : queries) {
    clock_.Cancel(query.timer);
    query.on_result(wire::Error(wire::Reason::kDraining, "the gateway is stopping; retry"));
  }
  running_callbacks_.WaitForZero();
}

void PeerRegistry::SendHeartbeat(bool reconnected) {
  {
    const Lock lock(mutex_);
    UpdateLiveGatewayCount();
  }
  const auto write = [this, reconnected](MessageWriter& writer) {
    // The previous server may have lost messages that it confirmed. Skipping a number makes the
    // peers report that gap.
    heartbeat_number_ += reconnected ? 2 : 1;
    const std::string text =
        absl::StrCat("beat ", gateway_name_, " ", heartbeat_number_, " ", sent_batch_count_.load());
    return writer.Write({.subject = MakeBroadcastSubject(), .data = text});
  };
  connection_.Post(write, nullptr);
}

void PeerRegistry::AnnounceShutdown() {
  connection_.Publish({.subject = MakeBroadcastSubject(), .data = "bye " + gateway_name_}, nullptr);
}

void PeerRegistry::BroadcastGap(const std::vector<std::string>& patterns) {
  // If the connection is down, the changed count makes the next heartbeat report the gap.
  CountSentBatch();
  for (const std::string& pattern : patterns) {
    const std::string text = absl::StrCat("gap ", gateway_name_, " ", pattern);
    connection_.Publish({.subject = MakeBroadcastSubject(), .data = text}, nullptr);
  }
}

void PeerRegistry::FindReceiver(std::string_view subject, std::string_view group,
                                QueryCallback on_result) {
  uint64_t query_id = 0;
  {
    const Lock lock(mutex_);
    if (queries_.size() < kMaxPendingQueries) {
      ++last_query_id_;
      query_id = last_query_id_;
      const auto on_timeout = [weak_self = weak_from_this(), query_id] {
        if (const auto self = weak_self.lock()) self->CompleteQuery(query_id, "");
      };
      queries_[query_id] = {.on_result = std::exchange(on_result, nullptr),
                            .remaining_response_count = std::max<size_t>(live_gateway_count_, 1),
                            .timer = clock_.After(kQueryTimeout, on_timeout)};
    }
  }
  if (query_id == 0) {
    on_result(
        wire::Error(wire::Reason::kLimitReached,
                    absl::StrCat(kMaxPendingQueries,
                                 " queries for a receiver are already pending; retry later")));
    return;
  }
  const std::string text = absl::StrCat("who ", gateway_name_, " ", query_id, " ",
                                        wire::ToAbsl(subject), " ", wire::ToAbsl(group));
  connection_.Publish({.subject = MakeBroadcastSubject(), .data = text},
                      [this, query_id](const absl::Status& status) {
                        if (!status.ok()) CompleteQuery(query_id, status);
                      });
}

void PeerRegistry::HandleMessage(const InboundMessage& message) {
  std::vector<std::string> words = absl::StrSplit(wire::ToAbsl(message.data()), ' ');
  words.resize(5);
  const std::string& type = words[0];
  const std::string& peer_name = words[1];
  if (!IsValidPeerName(peer_name)) return;
  if (type == "beat" && peer_name != gateway_name_) {
    HandleHeartbeat(peer_name, {.receive_time = clock_.Now(),
                                .number = ParseNumberOrZero(words[2]),
                                .sent_batch_count = ParseNumberOrZero(words[3])});
  } else if (type == "bye") {
    const Lock lock(mutex_);
    last_heartbeats_.erase(peer_name);
    UpdateLiveGatewayCount();
  } else if (type == "gap" && wire::CheckPattern(words[2]).ok()) {
    flush_inbound_();
    router_.ReportGap({words[2]});
  } else if (type == "who") {
    const std::string response =
        absl::StrCat(router_.HasReceiver(words[3], words[4]) ? "yes " : "no ", gateway_name_, " ",
                     ParseNumberOrZero(words[2]));
    connection_.Publish({.subject = MakePeerSubject(peer_name), .data = response}, nullptr);
  } else if (type == "yes") {
    CompleteQuery(ParseNumberOrZero(words[2]), peer_name);
  } else if (type == "no") {
    HandleNegativeResponse(ParseNumberOrZero(words[2]));
  }
}

void PeerRegistry::HandleHeartbeat(const std::string& peer_name, const Heartbeat& heartbeat) {
  Heartbeat previous;
  {
    const Lock lock(mutex_);
    if (last_heartbeats_.size() >= kMaxPeerCount && !last_heartbeats_.contains(peer_name)) return;
    previous = std::exchange(last_heartbeats_[peer_name], heartbeat);
    const bool was_live =
        previous.number != 0 && heartbeat.receive_time - previous.receive_time < kHeartbeatTimeout;
    if (!was_live) UpdateLiveGatewayCount();
  }
  if (previous.number == 0) {
    // Tells the new peer at once that its queries must wait for this gateway.
    SendHeartbeat(/*reconnected=*/false);
  } else if (heartbeat.number != previous.number + 1 &&
             heartbeat.sent_batch_count != previous.sent_batch_count) {
    flush_inbound_();
    router_.ReportGap(GetCatchAllPatterns());
  }
}

void PeerRegistry::HandleNegativeResponse(uint64_t query_id) {
  {
    const Lock lock(mutex_);
    const auto found = queries_.find(query_id);
    if (found == queries_.end()) return;
    PendingQuery& query = found->second;
    --query.remaining_response_count;
    if (query.remaining_response_count > 0) return;
  }
  CompleteQuery(query_id, "");
}

void PeerRegistry::CompleteQuery(uint64_t query_id, absl::StatusOr<std::string> result) {
  PendingQuery query = {};
  {
    const Lock lock(mutex_);
    auto node = queries_.extract(query_id);
    if (node.empty()) return;
    query = std::move(node.mapped());
    running_callbacks_.Increment();
  }
  clock_.Cancel(query.timer);
  query.on_result(std::move(result));
  query.on_result = nullptr;  // Stop() also waits for the captures' destructors.
  running_callbacks_.Decrement();
}

void PeerRegistry::UpdateLiveGatewayCount() {
  const absl::Time now = clock_.Now();
  const auto get_age = [now](const auto& entry) { return now - entry.second.receive_time; };
  std::erase_if(last_heartbeats_,
                [&](const auto& entry) { return get_age(entry) > kPeerRetention; });
  const auto is_live = [&](const auto& entry) { return get_age(entry) < kHeartbeatTimeout; };
  const int64_t count = 1 + std::ranges::count_if(last_heartbeats_, is_live);
  metrics_.gateways.Add(count - static_cast<int64_t>(live_gateway_count_));
  live_gateway_count_ = static_cast<size_t>(count);
}

}  // namespace subgate::nats
