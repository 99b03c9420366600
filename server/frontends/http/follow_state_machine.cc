#include "server/frontends/http/follow_state_machine.h"

#include <algorithm>
#include <utility>

#include "server/frontends/http/crypto.h"
#include "server/net/fetch.h"
#include "server/util/backoff.h"
#include "server/util/check.h"

namespace subgate::websub {
namespace {

// The time between polls under a lease. It is also the longest backoff of a failing poll or hub
// while the other of the two supplies the updates.
constexpr absl::Duration kCheckInterval = absl::Hours(1);
constexpr absl::Duration kMaxRetryAfter = absl::Hours(24);
// How long a push shows that a hub still delivers after the end of its lease.
constexpr absl::Duration kPushEvidenceDuration = absl::Hours(24);
// The rest of the lease is left for retries.
constexpr double kRenewalFraction = 0.75;

}  // namespace

FollowStateMachine::FollowStateMachine(Settings settings, FollowRecord record)
    : settings_(std::move(settings)), record_(std::move(record)) {}

FollowState FollowStateMachine::GetState(absl::Time now) const {
  // Hubs that deny every renewal keep delivering under the first subscription.
  const bool pushes_after_expiry = HasOwnCallback() && record_.expiry != absl::InfinitePast() &&
                                   last_push_time_ > record_.expiry &&
                                   now < last_push_time_ + kPushEvidenceDuration;
  if (HasLease(now) || pushes_after_expiry) return FollowState::kSubscribed;
  if (HasHub() && ListUsableHubs().empty()) return FollowState::kDenied;
  if (poll_.failure_count > 0) return FollowState::kFailing;
  return poll_.has_succeeded ? FollowState::kPolling : FollowState::kStarting;
}

FollowStateMachine::Step FollowStateMachine::GetNextStep() const {
  const Step poll_step = {Action::kPoll, GetPollTime()};
  const Step hub_step = hub_.state == RequestState::kAwaitingVerification
                            ? Step{Action::kTimeOutVerification, hub_.verification_deadline}
                            : Step{Action::kSubscribe, GetSubscribeTime()};
  // On a tie the poll is first, so that a renewal uses fresh links.
  return hub_step.time < poll_step.time ? hub_step : poll_step;
}

bool FollowStateMachine::NeedsDiscovery(absl::Time now) const {
  const bool precedes_renewal = poll_.start_time < GetRenewalTime() && GetRenewalTime() <= now;
  return UsesDiscovery() && (!poll_.links || precedes_renewal);
}

void FollowStateMachine::Restart() {
  poll_ = {};
  hub_ = {};
  denying_hubs_.clear();
}

void FollowStateMachine::SetRecord(FollowRecord record, absl::Time now) {
  const bool had_lease = HasLease(now);
  const FollowRecord previous = std::exchange(record_, std::move(record));
  const bool is_new_denial = !record_.denial.empty() && record_.denial != previous.denial;
  const bool is_new_lease =
      HasLease(now) && record_.callback == previous.callback && record_.expiry != previous.expiry;
  if (is_new_denial) {
    if (record_.callback.empty()) {
      denying_hubs_.insert(previous.hub);
      hub_ = {};
    } else if (HasLease(now)) {
      hub_ = {};
    } else if (hub_.state != RequestState::kIdle) {
      HandleHubFailure({}, now);
    }
  } else if (is_new_lease) {
    hub_ = {};
    // The hub does not push what changed between the last poll and the start of the lease.
    if (!had_lease) poll_.due_immediately = true;
  }
}

void FollowStateMachine::StartPoll(absl::Time now) {
  SUBGATE_CHECK(!poll_.in_flight);
  poll_.in_flight = true;
  poll_.due_immediately = false;
  poll_.start_time = now;
}

void FollowStateMachine::HandleDiscovery(const Links& links, absl::Time now) {
  poll_.links = {.hubs = RankHubs(links.hubs), .self = links.self};
  if (links.hubs.empty() && !HasLease(now)) {
    record_.ClearSubscription();
    hub_ = {};
  }
}

void FollowStateMachine::HandlePollSuccess(absl::Time now) {
  poll_.in_flight = false;
  poll_.has_succeeded = true;
  poll_.failure_count = 0;
  poll_.end_time = now;
}

void FollowStateMachine::HandlePollFailure(RetryLimit limit, absl::Time now) {
  poll_.in_flight = false;
  ++poll_.failure_count;
  // An API's rate limit applies to retries too.
  if (poll_.has_succeeded) limit.wait_for_interval = true;
  const absl::Duration backoff = ComputeRetryDelay(poll_.failure_count, !HasLease(now));
  poll_.retry_time = now + std::max(backoff, GetMinRetryDelay(limit));
}

void FollowStateMachine::StartSubscription(absl::Time now) {
  const std::vector<std::string> hubs = ListUsableHubs();
  SUBGATE_CHECK(hub_.state == RequestState::kIdle && !hubs.empty());
  const bool is_renewal = HasLease(now) && IsSubscriptionAdvertised();
  const std::string hub = is_renewal ? record_.hub : hubs[hub_.index % hubs.size()];
  const std::string topic = GetLinks().self;
  // The callback stays the same if possible: a new one is a second subscription at the same hub.
  if (hub != record_.hub || topic != record_.topic || !HasOwnCallback()) {
    record_.ClearSubscription();
    record_.callback = settings_.callback_prefix + GenerateRandomToken();
    record_.secret = GenerateRandomToken();
    record_.hub = hub;
    record_.topic = topic;
  }
  record_.verifying = true;
  record_.denial.clear();
  hub_.state = RequestState::kAwaitingResponse;
}

void FollowStateMachine::HandleHubAcceptance(absl::Time now) {
  SUBGATE_CHECK(IsAwaitingHubResponse());
  hub_.state = RequestState::kAwaitingVerification;
  hub_.verification_deadline = now + settings_.verification_timeout;
}

void FollowStateMachine::HandleHubFailure(RetryLimit limit, absl::Time now) {
  hub_.state = RequestState::kIdle;
  hub_.next_round_time = std::max(hub_.next_round_time, now + GetMinRetryDelay(limit));
  ++hub_.index;
  if (!HasLease(now) && hub_.index < ListUsableHubs().size()) return;
  hub_.index = 0;
  ++hub_.failed_round_count;
  // The URL of a follow with a configured hub may have no content to poll.
  const bool is_covered_by_polling = UsesDiscovery() && poll_.failure_count == 0;
  const bool is_urgent = !is_covered_by_polling && record_.denial.empty();
  hub_.next_round_time =
      std::max(hub_.next_round_time, now + ComputeRetryDelay(hub_.failed_round_count, is_urgent));
}

void FollowStateMachine::HandleVerification(absl::Duration lease, absl::Time now) {
  FollowRecord record = record_;
  record.expiry = now + lease;
  record.renewal = now + lease * kRenewalFraction;
  // A reconfirmation cannot postpone the renewal, since anyone who knows the callback can send one.
  if (!record_.verifying) record.renewal = std::min(record.renewal, record_.renewal);
  record.verifying = false;
  record.denial.clear();
  SetRecord(std::move(record), now);
  hub_ = {};
}

void FollowStateMachine::HandleDenial(const std::string& message, absl::Time now) {
  FollowRecord record = record_;
  if (record.verifying && record.expiry != absl::InfinitePast()) {
    // Ballerina's and WSO2's hubs deny a renewal because the subscription is still active.
    record.renewal = record.expiry;
  } else {
    record.ClearSubscription();
  }
  record.denial = message;
  SetRecord(std::move(record), now);
}

absl::Time FollowStateMachine::GetRenewalTime() const {
  return HasOwnCallback() ? record_.renewal : absl::InfinitePast();
}

Links FollowStateMachine::GetLinks() const {
  const FollowSpec& spec = record_.spec;
  Links links;
  if (!spec.hub.empty()) {
    links = {.hubs = {spec.hub}, .self = http::RemoveCredentials(spec.url)};
  } else if (poll_.links) {
    links = *poll_.links;
  } else if (!record_.callback.empty()) {
    links = {.hubs = {record_.hub}, .self = record_.topic};
  }
  if (!spec.topic.empty()) links.self = spec.topic;
  return links;
}

std::vector<std::string> FollowStateMachine::ListUsableHubs() const {
  std::vector<std::string> hubs = GetLinks().hubs;
  std::erase_if(hubs, [this](const std::string& hub) { return denying_hubs_.contains(hub); });
  return hubs;
}

bool FollowStateMachine::IsSubscriptionAdvertised() const {
  const Links links = GetLinks();
  return links.self == record_.topic && std::ranges::contains(links.hubs, record_.hub);
}

absl::Time FollowStateMachine::GetPollTime() const {
  if (poll_.in_flight) return absl::InfiniteFuture();
  if (poll_.failure_count > 0) return poll_.retry_time;
  if (poll_.due_immediately) return absl::InfinitePast();
  const absl::Duration interval = record_.spec.poll_interval;
  const bool is_renewal_pending = poll_.start_time >= GetRenewalTime() || !record_.denial.empty();
  if (is_renewal_pending) return poll_.end_time + interval;
  const absl::Duration delay =
      IsSubscriptionAdvertised() ? std::max(interval, kCheckInterval) : interval;
  return std::min(poll_.end_time + delay, GetRenewalTime());
}

absl::Time FollowStateMachine::GetSubscribeTime() const {
  const bool awaits_discovery = poll_.in_flight && UsesDiscovery();
  if (hub_.state != RequestState::kIdle || awaits_discovery || ListUsableHubs().empty()) {
    return absl::InfiniteFuture();
  }
  return hub_.index > 0 ? GetRenewalTime() : std::max(GetRenewalTime(), hub_.next_round_time);
}

absl::Duration FollowStateMachine::GetMinRetryDelay(RetryLimit limit) const {
  return std::max(std::min(limit.retry_after, kMaxRetryAfter),
                  limit.wait_for_interval ? record_.spec.poll_interval : absl::ZeroDuration());
}

absl::Duration FollowStateMachine::ComputeRetryDelay(int failure_count, bool is_urgent) const {
  const absl::Duration max_backoff =
      is_urgent ? settings_.max_backoff : std::max(settings_.max_backoff, kCheckInterval);
  return ComputeBackoff(failure_count, settings_.min_backoff, max_backoff);
}

}  // namespace subgate::websub
