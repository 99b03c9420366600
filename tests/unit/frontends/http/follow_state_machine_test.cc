#include "server/frontends/http/follow_state_machine.h"

#include <gmock/gmock.h>

#include <algorithm>
#include <functional>
#include <optional>
#include <string>
#include <utility>
#include <vector>

namespace subgate::websub {
namespace {

using ::testing::Each;
using ::testing::ElementsAre;
using ::testing::SizeIs;

// Executes a machine's steps in simulated time, with scripted responses from the URL and the hubs.
class FollowStateMachineTest : public ::testing::Test {
 protected:
  static constexpr absl::Time kStartTime = absl::FromUnixSeconds(1'800'000'000);
  static constexpr char kFirstHub[] = "https://one.test/";
  static constexpr char kSecondHub[] = "https://two.test/";

  FollowStateMachineTest() { StartGateway({.spec = {.url = "https://feed.test/"}}); }

  void StartGateway(FollowRecord record, const std::string& prefix = "https://gateway.test/") {
    machine_.emplace(FollowStateMachine::Settings{.callback_prefix = prefix,
                                                  .min_backoff = absl::Seconds(1),
                                                  .max_backoff = absl::Minutes(1),
                                                  .verification_timeout = absl::Minutes(1)},
                     std::move(record));
  }

  // Runs the steps that are due up to and including `minute`.
  void RunUntilMinute(int minute) {
    const absl::Time end_time = kStartTime + absl::Minutes(minute);
    for (int step_count = 0; machine_->GetNextStep().time <= end_time; ++step_count) {
      ASSERT_LT(step_count, 100'000);
      const FollowStateMachine::Step step = machine_->GetNextStep();
      now_ = std::max(now_, step.time);
      if (step.action == FollowStateMachine::Action::kPoll) {
        Poll();
      } else if (step.action == FollowStateMachine::Action::kSubscribe) {
        machine_->StartSubscription(now_);
        request_minutes_.push_back(GetMinute());
        requested_hubs_.push_back(record().hub);
        respond_as_hub_();
      } else {
        machine_->HandleHubFailure({}, now_);
      }
    }
    now_ = end_time;
  }

  void Poll() {
    poll_minutes_.push_back(GetMinute());
    if (machine_->NeedsDiscovery(now_)) discovery_minutes_.push_back(GetMinute());
    machine_->StartPoll(now_);
    if (poll_failure_) return machine_->HandlePollFailure(*poll_failure_, now_);
    if (machine_->UsesDiscovery()) machine_->HandleDiscovery(links_, now_);
    machine_->HandlePollSuccess(now_);
  }

  void Verify() { machine_->HandleVerification(lease_, now_); }
  void Deny() { machine_->HandleDenial("denied", now_); }
  int GetMinute() const { return static_cast<int>(absl::ToInt64Minutes(now_ - kStartTime)); }
  FollowState GetState() const { return machine_->GetState(now_); }
  const FollowRecord& record() const { return machine_->record(); }

  std::optional<FollowStateMachine> machine_;
  absl::Time now_ = kStartTime;
  Links links_ = {.hubs = {kFirstHub}, .self = "topic"};
  absl::Duration lease_ = absl::Minutes(200);
  std::optional<FollowStateMachine::RetryLimit> poll_failure_;
  std::function<void()> respond_as_hub_ = [this] { Verify(); };
  std::vector<int> poll_minutes_;
  std::vector<int> discovery_minutes_;
  std::vector<int> request_minutes_;
  std::vector<std::string> requested_hubs_;
};

TEST_F(FollowStateMachineTest, PollsAtTheIntervalWithoutAHub) {
  links_.hubs.clear();
  EXPECT_EQ(GetState(), FollowState::kStarting);
  RunUntilMinute(3);
  EXPECT_THAT(poll_minutes_, ElementsAre(0, 1, 2, 3));
  EXPECT_THAT(request_minutes_, SizeIs(0));
  EXPECT_EQ(GetState(), FollowState::kPolling);
}

TEST_F(FollowStateMachineTest, PollsAfterVerificationHourlyAndAtEachRenewal) {
  RunUntilMinute(0);
  const FollowRecord first = record();
  RunUntilMinute(300);
  EXPECT_THAT(poll_minutes_, ElementsAre(0, 0, 60, 120, 150, 210, 270, 300));
  EXPECT_THAT(discovery_minutes_, ElementsAre(0, 150, 300));
  EXPECT_THAT(request_minutes_, ElementsAre(0, 150, 300));
  EXPECT_EQ(record().callback, first.callback);
  EXPECT_EQ(record().secret, first.secret);
  EXPECT_EQ(GetState(), FollowState::kSubscribed);
}

TEST_F(FollowStateMachineTest, LeaseDoesNotShortenALongInterval) {
  StartGateway({.spec = {.poll_interval = absl::Hours(2)}});
  lease_ = absl::Hours(240);
  RunUntilMinute(250);
  EXPECT_THAT(poll_minutes_, ElementsAre(0, 0, 120, 240));
}

TEST_F(FollowStateMachineTest, KeepsPollingAndBacksOffWhileNoHubVerifies) {
  links_.hubs = {kFirstHub, kSecondHub};
  respond_as_hub_ = [this] { machine_->HandleHubAcceptance(now_); };
  RunUntilMinute(3);
  EXPECT_THAT(requested_hubs_, ElementsAre(kFirstHub, kSecondHub, kFirstHub));
  RunUntilMinute(600);
  EXPECT_THAT(poll_minutes_, SizeIs(601));
  EXPECT_EQ(GetState(), FollowState::kPolling);
  request_minutes_.clear();
  RunUntilMinute(600 + 240);
  EXPECT_THAT(request_minutes_, SizeIs(testing::AllOf(testing::Ge(6U), testing::Le(10U))));
}

TEST_F(FollowStateMachineTest, FailingRenewalResumesPollingAndSwitchesHubsAtExpiry) {
  links_.hubs = {kFirstHub, kSecondHub};
  RunUntilMinute(149);
  respond_as_hub_ = [this] {
    if (record().hub == kSecondHub) return Verify();
    machine_->HandleHubFailure({}, now_);
  };
  poll_minutes_.clear();
  RunUntilMinute(199);
  EXPECT_THAT(poll_minutes_, SizeIs(50));
  EXPECT_THAT(requested_hubs_, Each(kFirstHub));
  EXPECT_EQ(GetState(), FollowState::kSubscribed);
  RunUntilMinute(270);
  EXPECT_EQ(record().hub, kSecondHub);
  EXPECT_EQ(GetState(), FollowState::kSubscribed);
}

TEST_F(FollowStateMachineTest, DeniedRenewalKeepsTheCallback) {
  RunUntilMinute(149);
  const std::string callback = record().callback;
  respond_as_hub_ = [this] { Deny(); };
  poll_minutes_.clear();
  RunUntilMinute(199);
  EXPECT_THAT(request_minutes_, ElementsAre(0, 150));
  EXPECT_THAT(poll_minutes_, SizeIs(50));
  EXPECT_EQ(GetState(), FollowState::kSubscribed);

  RunUntilMinute(1000);
  EXPECT_EQ(request_minutes_.at(2), 200);
  EXPECT_LT(request_minutes_.size(), 35U);
  EXPECT_EQ(record().callback, callback);
  EXPECT_EQ(GetState(), FollowState::kPolling);
  machine_->HandlePush(now_);
  EXPECT_EQ(GetState(), FollowState::kSubscribed);
}

TEST_F(FollowStateMachineTest, S11_DenyingHubsAreNotAskedAgainButPollingContinues) {
  links_.hubs = {kFirstHub, kSecondHub};
  respond_as_hub_ = [this] { Deny(); };
  RunUntilMinute(500);
  EXPECT_THAT(requested_hubs_, ElementsAre(kFirstHub, kSecondHub));
  EXPECT_THAT(poll_minutes_, SizeIs(501));
  EXPECT_EQ(GetState(), FollowState::kDenied);
  machine_->Restart();
  RunUntilMinute(501);
  EXPECT_THAT(requested_hubs_, SizeIs(4));
}

TEST_F(FollowStateMachineTest, ReconfirmationCanAdvanceButNotPostponeTheRenewal) {
  RunUntilMinute(10);
  machine_->HandleVerification(absl::Hours(1000), now_);
  RunUntilMinute(160);
  machine_->HandleVerification(absl::Minutes(4), now_);
  RunUntilMinute(170);
  EXPECT_THAT(request_minutes_, ElementsAre(0, 150, 163));
}

TEST_F(FollowStateMachineTest, PollsAtStartUpAndRenewsOnlyIfDue) {
  RunUntilMinute(10);
  poll_minutes_.clear();
  StartGateway(record());
  RunUntilMinute(20);
  now_ += absl::Minutes(980);
  StartGateway(record());
  RunUntilMinute(1001);
  EXPECT_THAT(poll_minutes_, ElementsAre(10, 1000, 1000));
  EXPECT_THAT(request_minutes_, ElementsAre(0, 1000));
}

TEST_F(FollowStateMachineTest, SubscribesAgainIfTheGatewayUrlChanges) {
  RunUntilMinute(10);
  StartGateway(record(), "https://moved.test/");
  RunUntilMinute(11);
  EXPECT_THAT(request_minutes_, ElementsAre(0, 10));
  EXPECT_TRUE(record().callback.starts_with("https://moved.test/"));
}

TEST_F(FollowStateMachineTest, PollsAtTheIntervalOnceTheFeedDropsItsHub) {
  RunUntilMinute(59);
  links_.hubs.clear();
  RunUntilMinute(62);
  EXPECT_THAT(poll_minutes_, ElementsAre(0, 0, 60, 61, 62));
  RunUntilMinute(201);
  EXPECT_EQ(record().callback, "");
  EXPECT_THAT(request_minutes_, ElementsAre(0));
}

TEST_F(FollowStateMachineTest, RenewsWhileTheUrlIsUnavailable) {
  RunUntilMinute(10);
  poll_failure_.emplace();
  StartGateway(record());
  RunUntilMinute(310);
  EXPECT_THAT(request_minutes_, ElementsAre(0, 150, 300));
  EXPECT_EQ(GetState(), FollowState::kSubscribed);
}

TEST_F(FollowStateMachineTest, RateLimitDelaysPollsByTheIntervalOrRetryAfter) {
  StartGateway({.spec = {.poll_interval = absl::Minutes(10)}});
  poll_failure_ = {.retry_after = absl::Seconds(1), .wait_for_interval = true};
  RunUntilMinute(15);
  poll_failure_->retry_after = absl::Minutes(45);
  RunUntilMinute(70);
  EXPECT_THAT(poll_minutes_, ElementsAre(0, 10, 20, 65));
  EXPECT_EQ(GetState(), FollowState::kFailing);
}

TEST_F(FollowStateMachineTest, RetryAfterOfOneHubDelaysOnlyTheNextRound) {
  links_.hubs = {kFirstHub, kSecondHub};
  respond_as_hub_ = [this] {
    const bool is_busy = record().hub == kFirstHub;
    machine_->HandleHubFailure({.retry_after = absl::Minutes(is_busy ? 30 : 0)}, now_);
  };
  RunUntilMinute(40);
  EXPECT_THAT(request_minutes_, ElementsAre(0, 0, 30, 30));
}

TEST_F(FollowStateMachineTest, ReactsToAVerificationAtAnotherGateway) {
  respond_as_hub_ = [this] { machine_->HandleHubAcceptance(now_); };
  RunUntilMinute(0);
  FollowRecord verified = record();
  verified.verifying = false;
  verified.renewal = now_ + absl::Hours(3);
  verified.expiry = now_ + absl::Hours(4);
  machine_->SetRecord(verified, now_);
  RunUntilMinute(61);
  EXPECT_THAT(poll_minutes_, ElementsAre(0, 0, 60));
  EXPECT_THAT(request_minutes_, ElementsAre(0));
}

TEST_F(FollowStateMachineTest, ConfiguredHubReceivesTheUrlWithoutCredentials) {
  StartGateway({.spec = {.url = "https://me:pw@feed.test/a?b", .hub = kSecondHub}});
  RunUntilMinute(0);
  EXPECT_EQ(record().hub, kSecondHub);
  EXPECT_EQ(record().topic, "https://feed.test/a?b");
}

}  // namespace
}  // namespace subgate::websub
