#include "server/broker/leader_elector.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <chrono>
#include <optional>
#include <semaphore>
#include <string>
#include <vector>

#include "tests/support/simulated_clock.h"

namespace subgate {
namespace {

using ::testing::ElementsAre;
using ::testing::IsEmpty;
using Role = LeaderElector::Role;

const absl::Duration kLeaderDuration = kLeaseDuration - LeaderElector::kSafetyMargin;

// Signals when the elector schedules its next renewal, which is the last action of each attempt.
class RenewalObservingClock final : public Clock {
 public:
  absl::Time Now() override { return simulated.Now(); }
  absl::Time WallTime() override { return simulated.WallTime(); }
  void Cancel(Timer timer) override { simulated.Cancel(timer); }
  Timer At(absl::Time when, std::function<void()> task) override {
    const bool is_renewal = when == Now() + LeaderElector::kRenewalInterval;
    const Timer timer = simulated.At(when, std::move(task));
    if (is_renewal) renewal_scheduled.release();
    return timer;
  }

  testing::SimulatedClock simulated;
  std::counting_semaphore<> renewal_scheduled{0};
};

class FakeLeaseStore final : public MetadataStore {
 public:
  bool shared() const override { return is_shared; }
  absl::StatusOr<bool> AcquireLease(std::string_view name) override {
    requested_names.emplace_back(name);
    during_call();
    return result;
  }

  absl::Status Put(std::string_view, std::string_view) override { return Fail(); }
  absl::Status Delete(std::string_view) override { return Fail(); }
  absl::StatusOr<std::optional<std::string>> Get(std::string_view) override { return Fail(); }
  absl::StatusOr<std::vector<std::pair<std::string, std::string>>> List(std::string_view) override {
    return Fail();
  }
  ScopedHandle Watch(std::string_view, std::function<void(std::string_view)>) override {
    return {};
  }

  bool is_shared = true;
  absl::StatusOr<bool> result = true;
  std::function<void()> during_call = [] {};
  std::vector<std::string> requested_names;

 private:
  static absl::Status Fail() { return absl::UnimplementedError("only leases are implemented"); }
};

class LeaderElectorTest : public ::testing::Test {
 protected:
  void StartElector() {
    elector_.emplace(store_, clock_, "job",
                     [this](bool is_leader) { changes_.push_back(is_leader); });
    if (store_.is_shared) WaitForAttempt();
  }

  void WaitForAttempt() {
    ASSERT_TRUE(clock_.renewal_scheduled.try_acquire_for(std::chrono::seconds(60)));
  }

  // Advances the clock one renewal interval at a time, and waits for each attempt.
  void RunFor(absl::Duration duration) {
    for (const absl::Time end = clock_.Now() + duration; clock_.Now() < end;) {
      clock_.simulated.Advance(LeaderElector::kRenewalInterval);
      WaitForAttempt();
    }
  }

  RenewalObservingClock clock_;
  FakeLeaseStore store_;
  std::vector<bool> changes_;
  std::optional<LeaderElector> elector_;
};

TEST_F(LeaderElectorTest, IsAlwaysLeaderIfStoreIsNotShared) {
  store_.is_shared = false;
  StartElector();
  elector_->SetEligible(false);
  clock_.simulated.Advance(absl::Hours(1));
  EXPECT_TRUE(elector_->IsLeader());
  EXPECT_THAT(changes_, IsEmpty());
}

TEST_F(LeaderElectorTest, StaysLeaderWhileRenewalsSucceed) {
  StartElector();
  EXPECT_THAT(store_.requested_names, ElementsAre("job"));
  RunFor(3 * kLeaseDuration);
  EXPECT_TRUE(elector_->IsLeader());
  EXPECT_THAT(changes_, ElementsAre(true));
}

TEST_F(LeaderElectorTest, FollowsEachResultOfTheStore) {
  store_.result = absl::UnavailableError("disconnected");
  StartElector();
  EXPECT_EQ(elector_->GetRole(), Role::kUnknown);
  for (const bool acquired : {false, true, false}) {
    store_.result = acquired;
    RunFor(LeaderElector::kRenewalInterval);
    EXPECT_EQ(elector_->GetRole(), acquired ? Role::kLeader : Role::kFollower);
    EXPECT_TRUE(elector_->GetLastStatus().ok());
  }
  EXPECT_THAT(changes_, ElementsAre(true, false));
}

TEST_F(LeaderElectorTest, KeepsLeadershipAfterErrorsUntilSafetyMargin) {
  StartElector();
  store_.result = absl::UnavailableError("disconnected");
  RunFor(kLeaderDuration - LeaderElector::kRenewalInterval);
  EXPECT_TRUE(elector_->IsLeader());
  EXPECT_EQ(elector_->GetLastStatus(), store_.result.status());
  RunFor(LeaderElector::kRenewalInterval);
  EXPECT_EQ(elector_->GetRole(), Role::kFollower);
  EXPECT_THAT(changes_, ElementsAre(true, false));
}

TEST_F(LeaderElectorTest, LosesLeadershipDuringBlockedRenewalAndIgnoresItsLateResult) {
  StartElector();
  store_.during_call = [this] {
    clock_.simulated.Advance(kLeaderDuration);
    EXPECT_THAT(changes_, ElementsAre(true, false));
  };
  RunFor(LeaderElector::kRenewalInterval);
  EXPECT_FALSE(elector_->IsLeader());
  EXPECT_THAT(changes_, ElementsAre(true, false));
}

TEST_F(LeaderElectorTest, DoesNotRenewWhileIneligible) {
  StartElector();
  elector_->SetEligible(false);
  RunFor(kLeaderDuration);
  EXPECT_EQ(store_.requested_names.size(), 1);
  EXPECT_FALSE(elector_->IsLeader());
  elector_->SetEligible(true);
  RunFor(LeaderElector::kRenewalInterval);
  EXPECT_THAT(changes_, ElementsAre(true, false, true));
}

TEST_F(LeaderElectorTest, TimersDoNothingAfterDestruction) {
  StartElector();
  elector_.reset();
  clock_.simulated.Advance(2 * kLeaseDuration);
  EXPECT_EQ(store_.requested_names.size(), 1);
  EXPECT_THAT(changes_, ElementsAre(true));
}

}  // namespace
}  // namespace subgate
