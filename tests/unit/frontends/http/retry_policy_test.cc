#include "server/frontends/http/retry_policy.h"

#include <gmock/gmock.h>

#include <algorithm>
#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <random>
#include <set>
#include <utility>
#include <vector>

namespace subgate::websub {
namespace {

using RetryAction = RetryPolicy::Action;
using testing::ElementsAre;
using testing::IsEmpty;

// Drives a RetryPolicy as a DeliveryWorker does, against a backlog of the sequences from 1. Time
// advances in steps, and every backoff lasts one step.
class DeliverySimulation {
 public:
  // Returns nullopt to accept the message.
  using Endpoint = std::function<std::optional<FailureKind>(int64_t sequence)>;

  DeliverySimulation(size_t concurrency, int64_t message_count, Endpoint endpoint)
      : concurrency_(concurrency), endpoint_(std::move(endpoint)) {
    policy_.set_concurrency(concurrency);
    for (int64_t sequence = 1; sequence <= message_count; ++sequence) backlog_.insert(sequence);
  }

  // Stops early once the backlog is empty.
  void RunSteps(int step_count) {
    for (int step = 0; step < step_count && !backlog_.empty(); ++step) {
      delayed_.clear();
      is_paused_ = false;
      while (!is_paused_ && SendWindow()) {
      }
    }
  }

  size_t backlog_size() const { return backlog_.size(); }
  const std::vector<int64_t>& accepted() const { return accepted_; }
  const std::set<int64_t>& dead_letters() const { return dead_letters_; }
  int GetPostCount(int64_t sequence) { return post_counts_[sequence]; }

 private:
  // Returns false if no message is ready.
  bool SendWindow() {
    std::vector<int64_t> window;
    for (const int64_t sequence : backlog_) {
      if (window.size() == policy_.GetMaxInFlight()) break;
      if (!delayed_.contains(sequence)) window.push_back(sequence);
      if (concurrency_ == 1) break;
    }
    for (const int64_t sequence : window) Deliver(sequence, sequence == window.back());
    return !window.empty();
  }

  void Deliver(int64_t sequence, bool is_last_in_flight) {
    if (policy_.ConsumeAcceptedProbe(sequence)) {
      backlog_.erase(sequence);
      return;
    }
    const std::optional<FailureKind> failure = Post(sequence);
    if (!failure) {
      policy_.RecordSuccess(sequence);
      backlog_.erase(sequence);
      return;
    }
    const RetryPolicy::Decision decision = policy_.RecordFailure(sequence, *failure);
    if (decision.action == RetryAction::kDelayMessage) delayed_.insert(sequence);
    if (decision.action == RetryAction::kPauseEndpoint) is_paused_ = true;
    if (decision.action == RetryAction::kDeadLetter) {
      dead_letters_.insert(sequence);
      backlog_.erase(sequence);
    }
    if (decision.needs_probes && is_last_in_flight) SendProbes(sequence);
  }

  void SendProbes(int64_t suspect_sequence) {
    policy_.StartProbeRound(suspect_sequence);
    while (const std::optional<int64_t> cursor = policy_.GetProbeCursor()) {
      const auto next = backlog_.upper_bound(*cursor);
      if (next == backlog_.end()) return policy_.RecordEndOfBacklog();
      if (const std::optional<FailureKind> failure = Post(*next)) {
        policy_.RecordProbeFailure(*next, *failure);
      } else {
        policy_.RecordProbeSuccess(*next);
        is_paused_ = false;
      }
    }
  }

  std::optional<FailureKind> Post(int64_t sequence) {
    ++post_counts_[sequence];
    const std::optional<FailureKind> failure = endpoint_(sequence);
    if (!failure) accepted_.push_back(sequence);
    return failure;
  }

  const size_t concurrency_;
  const Endpoint endpoint_;
  RetryPolicy policy_;
  std::set<int64_t> backlog_;
  std::set<int64_t> delayed_;
  bool is_paused_ = false;
  std::vector<int64_t> accepted_;
  std::set<int64_t> dead_letters_;
  std::map<int64_t, int> post_counts_;
};

std::optional<FailureKind> FailIf(bool fails, FailureKind kind) {
  return fails ? std::optional(kind) : std::nullopt;
}

TEST(RetryPolicyTest, ClassifiesFailures) {
  const auto classify = [](int status, http::Headers headers = {}) {
    return ClassifyFailure(http::Response{.status = status, .headers = std::move(headers)});
  };
  for (const int status : {400, 413, 415, 422}) EXPECT_EQ(classify(status), FailureKind::kRejected);
  for (const int status : {307, 401, 404, 500})
    EXPECT_EQ(classify(status), FailureKind::kAmbiguous);
  for (const int status : {429, 503}) EXPECT_EQ(classify(status), FailureKind::kUnavailable);
  EXPECT_EQ(classify(400, {{"retry-after", "1"}}), FailureKind::kUnavailable);
  EXPECT_EQ(ClassifyFailure(absl::AbortedError("")), FailureKind::kAmbiguous);
  EXPECT_EQ(ClassifyFailure(absl::UnavailableError("")), FailureKind::kUnavailable);
  EXPECT_EQ(ClassifyFailure(absl::PermissionDeniedError("")), FailureKind::kUnavailable);
}

TEST(RetryPolicyTest, RandomFailuresCauseNoDeadLetters) {
  for (const size_t concurrency : {1, 4, 16, 256}) {
    for (const unsigned failure_percent : {10, 50, 75}) {
      for (unsigned seed = 0; seed < 5; ++seed) {
        SCOPED_TRACE(testing::Message() << concurrency << " " << failure_percent << " " << seed);
        std::mt19937 random(seed);
        DeliverySimulation simulation(concurrency, 1000, [&](int64_t) {
          return FailIf(random() % 100 < failure_percent, FailureKind::kAmbiguous);
        });
        simulation.RunSteps(100'000);
        EXPECT_EQ(simulation.backlog_size(), 0U);
        EXPECT_THAT(simulation.dead_letters(), IsEmpty());
        EXPECT_EQ(std::set(simulation.accepted().begin(), simulation.accepted().end()).size(),
                  1000U);
      }
    }
  }
}

TEST(RetryPolicyTest, DeadLettersExactlyTheUnacceptableMessages) {
  for (const size_t concurrency : {1, 4, 16}) {
    for (const FailureKind kind : {FailureKind::kRejected, FailureKind::kAmbiguous}) {
      for (unsigned seed = 0; seed < 10; ++seed) {
        SCOPED_TRACE(testing::Message() << concurrency << " " << seed);
        std::mt19937 random(seed);
        std::set<int64_t> unacceptable;
        for (int i = 0; i < 10; ++i) unacceptable.insert(static_cast<int64_t>(1 + random() % 100));
        // Each dead letter requires an accepted message, so the backlog must not run out.
        DeliverySimulation simulation(concurrency, 300, [&](int64_t sequence) {
          if (unacceptable.contains(sequence)) return std::optional(kind);
          return FailIf(random() % 5 == 0, FailureKind::kAmbiguous);
        });
        simulation.RunSteps(1000);
        EXPECT_TRUE(std::ranges::includes(unacceptable, simulation.dead_letters()));
        EXPECT_EQ(simulation.dead_letters().size() + simulation.backlog_size(),
                  unacceptable.size());
        if (concurrency == 1) {
          EXPECT_EQ(simulation.dead_letters(), unacceptable);
        }
      }
    }
  }
}

TEST(RetryPolicyTest, OutageCausesNoDeadLettersAndPreservesOrder) {
  for (const FailureKind kind :
       {FailureKind::kUnavailable, FailureKind::kAmbiguous, FailureKind::kRejected}) {
    bool is_down = true;
    DeliverySimulation simulation(
        1, 4, [&](int64_t sequence) { return FailIf(is_down && sequence > 1, kind); });
    simulation.RunSteps(500);
    EXPECT_EQ(simulation.backlog_size(), 3U);
    is_down = false;
    simulation.RunSteps(1);
    EXPECT_THAT(simulation.accepted(), ElementsAre(1, 2, 3, 4));
  }
}

TEST(RetryPolicyTest, RejectedMessageDelaysNextMessageByOneBackoff) {
  DeliverySimulation simulation(
      1, 3, [](int64_t sequence) { return FailIf(sequence == 1, FailureKind::kRejected); });
  simulation.RunSteps(2);
  EXPECT_THAT(simulation.accepted(), ElementsAre(2, 3));
  EXPECT_THAT(simulation.dead_letters(), ElementsAre(1));
  EXPECT_EQ(simulation.GetPostCount(1), 5);
}

TEST(RetryPolicyTest, AmbiguousFailureRequiresThirtyAttempts) {
  DeliverySimulation simulation(
      1, 2, [](int64_t sequence) { return FailIf(sequence == 1, FailureKind::kAmbiguous); });
  simulation.RunSteps(4);
  EXPECT_THAT(simulation.accepted(), IsEmpty());
  simulation.RunSteps(1);
  EXPECT_THAT(simulation.dead_letters(), ElementsAre(1));
  EXPECT_EQ(simulation.GetPostCount(1), 30);
}

TEST(RetryPolicyTest, TransientRejectionRaisesRequiredConfirmations) {
  std::map<int64_t, int> remaining_failures = {{1, 1}, {2, 8}};
  DeliverySimulation simulation(1, 3, [&](int64_t sequence) {
    --remaining_failures[sequence];
    return FailIf(remaining_failures[sequence] >= 0, FailureKind::kRejected);
  });
  simulation.RunSteps(10);
  EXPECT_THAT(simulation.accepted(), ElementsAre(1, 3, 2, 3));
}

TEST(RetryPolicyTest, UnavailableEndpointIsNeverProbed) {
  DeliverySimulation simulation(
      1, 2, [](int64_t sequence) { return FailIf(sequence == 1, FailureKind::kUnavailable); });
  simulation.RunSteps(100);
  EXPECT_EQ(simulation.GetPostCount(2), 0);
}

TEST(RetryPolicyTest, PassesRunLongerThanTrackedMessageLimit) {
  for (const size_t concurrency : {1, 16}) {
    DeliverySimulation simulation(concurrency, 3000, [](int64_t sequence) {
      return FailIf(sequence <= 1100, FailureKind::kRejected);
    });
    simulation.RunSteps(2000);
    const std::set accepted(simulation.accepted().begin(), simulation.accepted().end());
    EXPECT_EQ(accepted.size(), 1900U) << concurrency;
    // Concurrent deliveries overtake the run. What they leave of it waits for further messages.
    EXPECT_EQ(simulation.dead_letters().size() + simulation.backlog_size(), 1100U);
    EXPECT_GE(simulation.dead_letters().size(), concurrency == 1 ? 1100U : 1U);
  }
}

TEST(RetryPolicyTest, WindowShrinksOnlyWhenDistinctMessagesFail) {
  RetryPolicy policy;
  policy.set_concurrency(3);
  for (int i = 0; i < 100; ++i) {
    EXPECT_EQ(policy.RecordFailure(1, FailureKind::kAmbiguous).action, RetryAction::kDelayMessage);
  }
  policy.RecordFailure(2, FailureKind::kAmbiguous);
  EXPECT_EQ(policy.GetMaxInFlight(), 3U);
  EXPECT_EQ(policy.RecordFailure(3, FailureKind::kAmbiguous).action, RetryAction::kPauseEndpoint);
  EXPECT_EQ(policy.GetMaxInFlight(), 1U);
  policy.RecordSuccess(4);
  EXPECT_EQ(policy.GetMaxInFlight(), 3U);
}

TEST(RetryPolicyTest, FailureOfAnotherMessageStopsConfirmations) {
  RetryPolicy policy;
  policy.set_concurrency(16);
  for (int i = 0; i < 5; ++i) policy.RecordFailure(1, FailureKind::kAmbiguous);
  policy.RecordSuccess(2);
  EXPECT_EQ(policy.RecordFailure(1, FailureKind::kAmbiguous).action, RetryAction::kRetryNow);
  policy.RecordFailure(3, FailureKind::kAmbiguous);
  for (int i = 0; i < 200; ++i) {
    EXPECT_EQ(policy.RecordFailure(1, FailureKind::kAmbiguous).action, RetryAction::kDelayMessage);
  }
}

}  // namespace
}  // namespace subgate::websub
