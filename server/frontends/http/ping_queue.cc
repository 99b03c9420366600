#include "server/frontends/http/ping_queue.h"

#include <algorithm>
#include <memory>
#include <utility>

#include "absl/strings/str_cat.h"
#include "server/frontends/http/crypto.h"
#include "server/net/fetch.h"
#include "server/util/check.h"
#include "server/util/log.h"
#include "wire/error.h"
#include "wire/text.h"

namespace subgate::websub {
namespace {

constexpr size_t kMaxPendingPings = 128;
constexpr int kMaxPingAttempts = 5;

}  // namespace

PingQueue::PingQueue(Context& context, LeadershipMonitor& leadership, ContentPublisher& publisher,
                     const RecordStore::Records& stored_records)
    : context_(context),
      leadership_(leadership),
      publisher_(publisher),
      record_store_(context, kPingKeyPrefix, stored_records,
                    std::bind_front(&PingQueue::ApplyStoredRecord, this)) {
  for (const auto& [id, encoded] : stored_records) ApplyStoredRecord(id, encoded);
  leadership.AddListener([this] { HandleLeadershipChange(); });
}

void PingQueue::Enqueue(std::vector<PingRecord> records, StatusCallback done) {
  SUBGATE_CHECK(!records.empty());
  std::map<std::string, PingRecord> records_by_id;
  for (PingRecord& record : records) {
    const std::string id = record.ComputeId();
    records_by_id[id] = std::move(record);
  }
  const size_t new_count = std::ranges::count_if(records_by_id, [&](const auto& id_and_record) {
    return !pings_.contains(id_and_record.first);
  });
  if (new_count > 0 && pings_.size() + new_count > kMaxPendingPings) {
    return done(wire::Error(
        wire::Reason::kLimitReached,
        absl::StrCat("at most ", kMaxPendingPings, " pinged URLs can be pending; retry later")));
  }

  struct PendingWrites {
    size_t count;
    absl::Status status;
    StatusCallback done;
  };
  const auto writes =
      std::make_shared<PendingWrites>(records_by_id.size(), absl::OkStatus(), std::move(done));
  for (auto& [id, record] : records_by_id) {
    record.nonce = GenerateRandomToken();
    pings_.try_emplace(id, context_).first->second.record = record;
    record_store_.Write(id, record.Encode(), [this, id, writes](const absl::Status& status) {
      writes->status.Update(status);
      --writes->count;
      if (writes->count == 0) writes->done(writes->status);
      StartIfIdle(id);
    });
  }
}

void PingQueue::ApplyStoredRecord(const std::string& id,
                                  const std::optional<std::string>& encoded) {
  if (!encoded) {
    pings_.erase(id);
    return;
  }
  PingRecord record = PingRecord::Decode(*encoded);
  if (!http::Url::Parse(record.url).ok() || record.ComputeId() != id) {
    return Log(LogLevel::kError, "the stored ping ", wire::Quote(id), " has an invalid URL");
  }
  pings_.try_emplace(id, context_).first->second.record = std::move(record);
  StartIfIdle(id);
}

void PingQueue::HandleLeadershipChange() {
  for (auto& [id, ping] : pings_) {
    ping.retry_timer.Cancel();
    ping.weak_factory.InvalidateCallbacks();
    ping.is_running = false;
    StartIfIdle(id);
  }
}

void PingQueue::StartIfIdle(const std::string& id) {
  const auto found = pings_.find(id);
  if (found == pings_.end() || found->second.is_running || !leadership_.is_leader()) return;
  found->second.is_running = true;
  FetchTopic(found->second);
}

void PingQueue::FetchTopic(Ping& ping) {
  if (ping.fetched_nonce != ping.record.nonce) ping.attempt_count = 0;
  ping.fetched_nonce = ping.record.nonce;
  ++ping.attempt_count;
  const auto handle_response = [this, &ping](absl::StatusOr<http::Response> response,
                                             const std::string& /*final_url*/) {
    if (response.ok() && response->ok()) return PublishTopic(ping, *std::move(response));
    FinishAttempt(ping, http::DescribeFailure(response, http::CollectSecrets(ping.record.url, {})));
  };
  http::Fetch(
      *context_.client,
      {.url = ping.record.url, .max_response_bytes = context_.environment.limits.max_message_bytes},
      ping.weak_factory.MakeWeak(handle_response));
}

void PingQueue::PublishTopic(Ping& ping, http::Response response) {
  std::shared_ptr<Principal> principal;
  if (!context_.url_mapper.AllowsPublicPing(ping.record.url)) {
    auto owner = context_.authenticator.FindPrincipal(ListenerType::kHttp, ping.record.owner);
    if (!owner.ok()) return FinishAttempt(ping, std::string(owner.status().message()));
    principal = *std::move(owner);
  }
  publisher_.Publish(
      principal, {ping.record.subject, response.headers, std::move(response.body)},
      ping.weak_factory.MakeWeak([this, &ping](const absl::StatusOr<MessageOutcome>& outcome) {
        FinishAttempt(ping, std::string(outcome.status().message()));
      }));
}

void PingQueue::FinishAttempt(Ping& ping, const std::string& error) {
  const bool failed = !error.empty();
  ping.failure_count = failed ? ping.failure_count + 1 : 0;
  if (failed) {
    context_.metrics.upstream_failures.Add();
    Log(LogLevel::kWarning, "cannot publish the pinged topic at ",
        http::Url::Parse(ping.record.url)->FormatOrigin(), " (attempt ", ping.attempt_count, " of ",
        kMaxPingAttempts, "): ", error);
  }
  const bool was_pinged_again = ping.fetched_nonce != ping.record.nonce;
  if (was_pinged_again || (failed && ping.attempt_count < kMaxPingAttempts)) {
    return ping.retry_timer.Start(context_.ComputeBackoff(ping.failure_count),
                                  [this, &ping] { FetchTopic(ping); });
  }
  // A newer ping that another gateway has stored must survive the deletion.
  RecordStore::WriteHooks hooks;
  hooks.should_delete = [nonce = ping.fetched_nonce](std::string_view encoded) {
    return PingRecord::Decode(encoded).nonce == nonce;
  };
  const std::string id = ping.record.ComputeId();
  record_store_.Write(id, std::nullopt, nullptr, std::move(hooks));
  pings_.erase(id);
}

}  // namespace subgate::websub
