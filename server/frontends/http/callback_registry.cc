#include "server/frontends/http/callback_registry.h"

#include <algorithm>
#include <nlohmann/json.hpp>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "server/frontends/http/callback_durables.h"
#include "server/util/check.h"
#include "server/util/log.h"
#include "subgate/v1/websub.pb.h"
#include "wire/error.h"
#include "wire/subject.h"
#include "wire/text.h"

namespace subgate::websub {
namespace {

// Longer than any verification, during which a durable subscription has no record yet.
constexpr absl::Duration kOrphanSweepInterval = absl::Minutes(10);
constexpr char kLeaseExpiredReason[] = "its lease expired";

// Sets the previous secret of `renewal`, which replaces `current`.
void CarryOverSecret(const CallbackRecord& current, absl::Time overlap_end,
                     CallbackRecord& renewal) {
  if (renewal.secret.empty() || renewal.owner != current.owner) return;
  const bool is_rotation = renewal.secret != current.secret;
  renewal.previous_secret = is_rotation ? current.secret : current.previous_secret;
  renewal.previous_secret_expiry = is_rotation ? overlap_end : current.previous_secret_expiry;
}

}  // namespace

http::ClientRequest MakeCallbackQuery(const std::string& callback_url, const http::Form& fields) {
  http::Url url = *http::Url::Parse(callback_url);
  url.target += (url.target.contains('?') ? "&" : "?") + fields.Encode();
  return {.url = std::make_shared<http::Url>(std::move(url))};
}

Health CallbackRegistry::Entry::GetHealth() const {
  using v1::Callback;
  if (worker_ == nullptr) return {is_active_ ? Callback::STATE_ACTIVE : Callback::STATE_EXPIRED};
  return {worker_->is_failing() ? Callback::STATE_FAILING : Callback::STATE_ACTIVE,
          worker_->last_error()};
}

CallbackRegistry::CallbackRegistry(Context& context, LeadershipMonitor& leadership,
                                   ContentCache& content_cache,
                                   const RecordStore::Records& stored_records)
    : context_(context),
      leadership_(leadership),
      worker_state_{content_cache},
      record_store_(context, kCallbackKeyPrefix, stored_records,
                    std::bind_front(&CallbackRegistry::ApplyStoredRecord, this)),
      sweep_timer_(context),
      weak_factory_(context.loop) {
  for (const auto& [id, encoded] : stored_records) ApplyStoredRecord(id, encoded);
  leadership.AddListener([this] { HandleLeadershipChange(); });
  permission_listener_ = context.authenticator.AddChangeListener(
      weak_factory_.BindToLoop([this] { EnforcePermissions(); }));
  EnforcePermissions();
  SweepOrphanedDurables();
}

void CallbackRegistry::Reserve(const CallbackRecord& record, StatusCallback done) {
  const std::string id = record.ComputeId();
  if (!entries_.contains(id) && entries_.size() >= context_.options.max_callbacks) {
    return done(wire::Error(wire::Reason::kLimitReached,
                            absl::StrCat("the gateway is at its limit of ", entries_.size(),
                                         " callbacks; raise --websub-max-callbacks")));
  }
  const auto [position, is_new] = entries_.try_emplace(id, context_);
  Entry& entry = position->second;
  if (!entry.quota_by_owner_.contains(record.owner)) {
    const absl::Status status = ChargeQuota(entry, record.owner, QuotaCheck::kEnforceLimit);
    if (!status.ok() && is_new) entries_.erase(position);
    if (!status.ok()) return done(status);
  }
  ++entry.reservation_count_;
  const auto finish =
      weak_factory_.BindToLoop([this, id, done = std::move(done)](const absl::Status& status) {
        if (!status.ok()) Release(id);
        done(status);
      });
  context_.worker_pool.Post(
      id, [&broker = context_.broker, &options = context_.options, record, finish] {
        finish(EnsureCallbackDurable(broker, options, record));
      });
}

void CallbackRegistry::Release(const std::string& id) {
  Entry& entry = entries_.at(id);
  SUBGATE_CHECK(entry.reservation_count_ > 0);
  --entry.reservation_count_;
  ReleaseUnusedQuota(entry);
  if (entry.reservation_count_ > 0 || entry.record_) return;
  const auto erase_if_unused = [this, id, &entry] {
    if (entry.reservation_count_ > 0 || entry.record_) return;
    ScheduleDurableDeletion(id);
    entries_.erase(id);
  };
  if (!record_store_.is_shared()) return erase_if_unused();
  // Another gateway may be verifying the same request, and needs the same durable subscription.
  entry.timer_.Start(context_.options.timeout + absl::Seconds(1), erase_if_unused);
}

void CallbackRegistry::Put(CallbackRecord record, StatusCallback done) {
  const std::string id = record.ComputeId();
  const absl::Time now = context_.environment.clock.WallTime();
  Entry& entry = entries_.at(id);
  if (entry.record_) {
    CarryOverSecret(*entry.record_, now + context_.options.secret_overlap, record);
    record.request_time = std::max(record.request_time, entry.record_->request_time);
  }
  const bool is_permitted = CheckPermissions(record).ok();
  // The backlog is kept as after an expiry, in case the new permissions are a mistake.
  if (!is_permitted) record.expiry = now;
  SetRecord(entry, record);
  if (is_permitted) {
    Activate(id, entry);
  } else {
    const std::string reason = "the subscriber may no longer read the subject";
    Expire(id, entry, reason);
    SendDenial(record, reason);
  }

  RecordStore::WriteHooks hooks;
  // Another gateway may delete the durable subscription at any time until it sees the record.
  if (record_store_.is_shared()) {
    hooks.before = [&broker = context_.broker, &options = context_.options, record] {
      return EnsureCallbackDurable(broker, options, record);
    };
    hooks.after = hooks.before;
  }
  record_store_.Write(id, record.Encode(), std::move(done), std::move(hooks));
}

void CallbackRegistry::RemoveIf(const std::string& id, RecordPredicate predicate,
                                const std::string& reason, StatusCallback done) {
  if (const CallbackRecord* const record = Find(id); record != nullptr && !predicate(*record)) {
    if (done) done(absl::OkStatus());
    return;
  }
  // If the stored record survives, the RecordStore reports it and the callback is restored.
  RecordStore::WriteHooks hooks;
  hooks.should_delete = [predicate = std::move(predicate)](std::string_view encoded) {
    return predicate(CallbackRecord::Decode(encoded));
  };
  const bool is_reserved = DiscardRecord(id, reason);
  // The record is deleted first, because a durable subscription without a record is swept.
  if (!is_reserved) {
    hooks.after = [&broker = context_.broker, &options = context_.options, id] {
      return DeleteOrphanedDurable(broker, options, id);
    };
  }
  record_store_.Write(id, std::nullopt, std::move(done), std::move(hooks));
}

void CallbackRegistry::SendDenial(const CallbackRecord& record, const std::string& reason) {
  if (record.is_webhook()) return;
  const http::Form query = {
      {{"hub.mode", "denied"}, {"hub.topic", record.topic}, {"hub.reason", reason}}};
  context_.GetVerificationClient(record).Send(MakeCallbackQuery(record.url, query),
                                              [](const absl::StatusOr<http::Response>&) {});
}

const CallbackRecord* CallbackRegistry::Find(const std::string& id) const {
  const auto found = entries_.find(id);
  return found == entries_.end() ? nullptr : found->second.record();
}

void CallbackRegistry::CheckExists(const std::string& id, std::function<void(bool)> done) {
  record_store_.Refresh(id, [this, id, done = std::move(done)](bool /*changed*/) {
    if (entries_.contains(id) || !record_store_.is_shared()) return done(entries_.contains(id));
    // A reservation on another gateway is visible only as a durable subscription.
    context_.worker_pool.Post(
        id, [&durables = context_.broker.durables(), id, finish = weak_factory_.BindToLoop(done)] {
          finish(!absl::IsNotFound(durables.Get(id).status()));
        });
  });
}

bool CallbackRegistry::HasDeliveriesInFlight() const {
  return std::ranges::any_of(entries_, [](const auto& id_and_entry) {
    const Entry& entry = id_and_entry.second;
    return entry.worker_ != nullptr && !entry.worker_->is_idle();
  });
}

void CallbackRegistry::ApplyStoredRecord(const std::string& id,
                                         const std::optional<std::string>& encoded) {
  if (!encoded) {
    DiscardRecord(id, "it unsubscribed or was removed");
    return;
  }
  CallbackRecord record = CallbackRecord::Decode(*encoded);
  if (!http::Url::Parse(record.url).ok()) {
    return Log(LogLevel::kError, "the stored callback ", wire::Quote(id), " has an invalid URL");
  }
  Entry& entry = entries_.try_emplace(id, context_).first->second;
  SetRecord(entry, std::move(record));
  ApplyLease(id, entry);
}

void CallbackRegistry::SetRecord(Entry& entry, CallbackRecord record) {
  // It fails only if the identity no longer exists, and EnforcePermissions() handles that.
  ChargeQuota(entry, record.owner, QuotaCheck::kIgnoreLimit).IgnoreError();
  entry.record_ = std::move(record);
  ReleaseUnusedQuota(entry);
}

bool CallbackRegistry::DiscardRecord(const std::string& id, const std::string& reason) {
  const auto found = entries_.find(id);
  if (found == entries_.end()) return false;
  Entry& entry = found->second;
  Deactivate(id, entry, reason);
  entry.timer_.Cancel();
  entry.record_.reset();
  if (entry.reservation_count_ > 0) return true;
  entries_.erase(found);
  return false;
}

void CallbackRegistry::RemoveUnlessRenewed(const std::string& id) {
  const CallbackRecord& known = *entries_.at(id).record_;
  const auto is_not_renewed = [request_time = known.request_time,
                               expiry = known.expiry](const CallbackRecord& stored) {
    return stored.request_time <= request_time && stored.expiry <= expiry;
  };
  RemoveIf(id, is_not_renewed, "", nullptr);
}

absl::Status CallbackRegistry::ChargeQuota(Entry& entry, const std::string& owner,
                                           QuotaCheck check) {
  if (owner.empty()) return absl::OkStatus();
  const auto principal = context_.authenticator.FindPrincipal(ListenerType::kHttp, owner);
  if (!principal.ok()) return principal.status();
  absl::StatusOr<ScopedHandle> quota = (*principal)->AcquireSubscriptionQuota(check);
  if (!quota.ok()) return quota.status();
  entry.quota_by_owner_[owner] = *std::move(quota);
  return absl::OkStatus();
}

void CallbackRegistry::ReleaseUnusedQuota(Entry& entry) {
  if (entry.reservation_count_ > 0) return;
  std::erase_if(entry.quota_by_owner_, [&](const auto& owner_and_quota) {
    return !entry.record_ || entry.record_->owner != owner_and_quota.first;
  });
}

absl::Status CallbackRegistry::CheckPermissions(const CallbackRecord& record) const {
  if (record.is_webhook()) return absl::OkStatus();
  const auto owner = context_.authenticator.FindPrincipal(ListenerType::kHttp, record.owner);
  return owner.ok() ? (*owner)->CheckReadAll({&record.pattern, 1}) : owner.status();
}

void CallbackRegistry::EnforcePermissions() {
  for (auto& [id, entry] : entries_) {
    if (entry.worker_ == nullptr) continue;
    entry.worker_->SelectClient(*entry.record_);
    if (!CheckPermissions(*entry.record_).ok()) Put(*entry.record_, nullptr);
  }
}

void CallbackRegistry::HandleLeadershipChange() {
  worker_count_by_pattern_.clear();
  for (auto& [id, entry] : entries_) {
    entry.worker_ = nullptr;
    if (entry.record_) ApplyLease(id, entry);
  }
  EnforcePermissions();
}

void CallbackRegistry::ApplyLease(const std::string& id, Entry& entry) {
  if (entry.record_->expiry > context_.environment.clock.WallTime()) return Activate(id, entry);
  Expire(id, entry, kLeaseExpiredReason);
}

void CallbackRegistry::Activate(const std::string& id, Entry& entry) {
  const CallbackRecord& record = *entry.record_;
  entry.is_active_ = true;
  if (entry.worker_ != nullptr) {
    entry.worker_->Update(record);
  } else if (leadership_.is_leader()) {
    const auto on_end = [this, id, &entry](const std::string& reason) {
      Deactivate(id, entry, reason);
      RemoveUnlessRenewed(id);
    };
    entry.worker_ = std::make_unique<DeliveryWorker>(context_, worker_state_, record, on_end);
    ++worker_count_by_pattern_[record.pattern];
    PublishEvent("started", record, "");
  }
  if (record.is_webhook()) return;
  entry.timer_.Start(record.expiry - context_.environment.clock.WallTime(),
                     [this, id, &entry] { Expire(id, entry, kLeaseExpiredReason); });
}

void CallbackRegistry::Deactivate(const std::string& id, Entry& entry, const std::string& reason) {
  entry.is_active_ = false;
  if (entry.worker_ == nullptr) return;
  entry.worker_ = nullptr;
  const auto worker_count = worker_count_by_pattern_.find(entry.record_->pattern);
  SUBGATE_CHECK(worker_count != worker_count_by_pattern_.end());
  --worker_count->second;
  if (worker_count->second == 0) worker_count_by_pattern_.erase(worker_count);
  Log(LogLevel::kInfo, "the callback ", id, " ended: ", reason);
  PublishEvent("ended", *entry.record_, reason);
}

void CallbackRegistry::Expire(const std::string& id, Entry& entry, const std::string& reason) {
  Deactivate(id, entry, reason);
  const absl::Time grace_end = entry.record_->expiry + context_.options.lease_grace;
  entry.timer_.Start(grace_end - context_.environment.clock.WallTime(), [this, id] {
    if (!leadership_.is_leader()) return;
    Log(LogLevel::kInfo, "the callback ", id, " was not renewed, so its backlog is deleted");
    RemoveUnlessRenewed(id);
  });
}

void CallbackRegistry::PublishEvent(const char* event_name, const CallbackRecord& record,
                                    const std::string& reason) {
  const auto worker_count = worker_count_by_pattern_.find(record.pattern);
  nlohmann::ordered_json event = {
      {"id", record.ComputeId()},
      {"subject", record.pattern},
      {"subscribers", worker_count == worker_count_by_pattern_.end() ? 0 : worker_count->second}};
  if (!reason.empty()) event["reason"] = reason;
  const std::string data = event.dump(-1, ' ', false, nlohmann::json::error_handler_t::replace);
  const std::string subject =
      absl::StrCat(wire::ToAbsl(wire::kEventsToken), ".websub.", event_name);
  context_.broker.Publish(
      Batch::FromEvent({.subject = subject, .data = data, .content_type = "application/json"},
                       context_.environment.memory),
      {}, [](const absl::StatusOr<PublishResult>&) {});
}

void CallbackRegistry::SweepOrphanedDurables() {
  if (record_store_.is_shared()) {
    sweep_timer_.Start(kOrphanSweepInterval + context_.options.timeout,
                       [this] { SweepOrphanedDurables(); });
  }
  if (!leadership_.is_leader()) return orphan_candidates_.clear();
  const auto finish = weak_factory_.BindToLoop([this](const std::vector<std::string>& names) {
    const std::set<std::string> previous_candidates = std::exchange(orphan_candidates_, {});
    for (const std::string& id : names) {
      if (entries_.contains(id)) continue;
      // Another gateway's reservation looks like an orphan, but not in two consecutive sweeps.
      if (!record_store_.is_shared() || previous_candidates.contains(id)) {
        ScheduleDurableDeletion(id);
      } else {
        orphan_candidates_.insert(id);
      }
    }
  });
  context_.worker_pool.Post("", [&durables = context_.broker.durables(), finish] {
    finish(ListCallbackDurables(durables));
  });
}

void CallbackRegistry::ScheduleDurableDeletion(const std::string& id) {
  context_.worker_pool.Post(id, [&broker = context_.broker, &options = context_.options, id] {
    const absl::Status status = DeleteOrphanedDurable(broker, options, id);
    if (status.ok()) return;
    Log(LogLevel::kWarning, "cannot delete the unused durable ", id, ": ", status.message());
  });
}

}  // namespace subgate::websub
