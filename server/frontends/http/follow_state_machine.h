// Decides when a follow polls its URL, and when and where it subscribes. It performs no I/O and
// reads no clock: Follow executes its steps and reports their results.
//
// Polling never stops. It runs at the follow's interval, and hourly while a hub's lease is in good
// standing. Beside it, one request to a hub at a time passes through these states:
//
//   kIdle ──StartSubscription──> kAwaitingResponse ──HandleHubAcceptance──> kAwaitingVerification
//     ^                                  │                                           │
//     └───── HandleVerification, HandleDenial or HandleHubFailure ───────────────────┘
//
// A failure selects the feed's next hub, and after the last one, the first again after a backoff.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "absl/time/time.h"
#include "server/frontends/http/discovery.h"
#include "server/frontends/http/follow_record.h"

namespace subgate::websub {

// The values are those of Follow.State in subgate/v1/websub.proto.
enum class FollowState : uint8_t { kStarting = 1, kSubscribed, kPolling, kFailing, kDenied };

// Not thread-safe. All times are wall-clock times, like those in the record.
class FollowStateMachine {
 public:
  struct Settings {
    std::string callback_prefix;  // A callback URL without its token.
    absl::Duration min_backoff;
    absl::Duration max_backoff;
    absl::Duration verification_timeout;
  };

  enum class Action : uint8_t { kPoll, kSubscribe, kTimeOutVerification };

  struct Step {
    Action action;
    absl::Time time;  // InfiniteFuture() if only an event can make a step due.
  };

  // What a failed request's response says about the next attempt.
  struct RetryLimit {
    absl::Duration retry_after = {};
    bool wait_for_interval = false;
  };

  FollowStateMachine(Settings settings, FollowRecord record);

  // The Start and Handle functions may change it. The caller stores it.
  const FollowRecord& record() const { return record_; }
  FollowState GetState(absl::Time now) const;
  // Valid until the next call of a function that is not const.
  Step GetNextStep() const;

  // Whether the hubs and the topic come from the URL's response.
  bool UsesDiscovery() const { return record_.spec.hub.empty() && !record_.spec.poll; }
  // Whether a hub is configured or discovered.
  bool HasHub() const { return !GetLinks().hubs.empty(); }
  bool HasLease(absl::Time now) const { return HasOwnCallback() && now < record_.expiry; }
  // Whether a poll that starts at `now` needs a full response for discovery, and not a 304.
  bool NeedsDiscovery(absl::Time now) const;

  // Forgets all that is not in the record, including requests in flight and denials.
  void Restart();
  // Replaces the record, and reacts to a verification or a denial that it shows.
  void SetRecord(FollowRecord record, absl::Time now);

  void StartPoll(absl::Time now);
  void HandleDiscovery(const Links& links, absl::Time now);
  void HandlePollSuccess(absl::Time now);
  void HandlePollFailure(RetryLimit limit, absl::Time now);

  // Writes the hub, topic, callback and secret of the request to the record.
  void StartSubscription(absl::Time now);
  // False once the hub has verified or denied the request, which it may do before it responds.
  bool IsAwaitingHubResponse() const { return hub_.state == RequestState::kAwaitingResponse; }
  void HandleHubAcceptance(absl::Time now);
  // The request failed, or its verification timed out.
  void HandleHubFailure(RetryLimit limit, absl::Time now);
  // The hub verified a request, or reconfirmed the subscription without one.
  void HandleVerification(absl::Duration lease, absl::Time now);
  void HandleDenial(const std::string& message, absl::Time now);
  void HandlePush(absl::Time now) { last_push_time_ = now; }

 private:
  enum class RequestState : uint8_t { kIdle, kAwaitingResponse, kAwaitingVerification };

  struct PollProgress {
    bool in_flight = false;
    bool due_immediately = true;
    bool has_succeeded = false;
    int failure_count = 0;  // Consecutive.
    absl::Time start_time = absl::InfinitePast();
    absl::Time end_time = absl::InfinitePast();
    absl::Time retry_time = absl::InfinitePast();
    std::optional<Links> links;  // With the hubs in the order in which to try them.
  };

  struct HubProgress {
    RequestState state = RequestState::kIdle;
    size_t index = 0;            // Of the hub to try, in ListUsableHubs().
    int failed_round_count = 0;  // A round tries each hub once.
    absl::Time verification_deadline = absl::InfinitePast();
    absl::Time next_round_time = absl::InfinitePast();
  };

  // False if there is no callback, or if the gateway's URL has changed since it was made.
  bool HasOwnCallback() const { return record_.callback.starts_with(settings_.callback_prefix); }
  absl::Time GetRenewalTime() const;
  // The configured or discovered links or, before any discovery, those of the subscription.
  Links GetLinks() const;
  std::vector<std::string> ListUsableHubs() const;
  bool IsSubscriptionAdvertised() const;
  absl::Time GetPollTime() const;
  absl::Time GetSubscribeTime() const;
  absl::Duration GetMinRetryDelay(RetryLimit limit) const;
  absl::Duration ComputeRetryDelay(int failure_count, bool is_urgent) const;

  const Settings settings_;
  FollowRecord record_;
  PollProgress poll_;
  HubProgress hub_;
  std::set<std::string> denying_hubs_;
  absl::Time last_push_time_ = absl::InfinitePast();
};

}  // namespace subgate::websub
