#include "server/frontends/grpc/drain.h"

#include <algorithm>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/time/clock.h"
#include "server/frontends/grpc/call_registry.h"
#include "wire/error.h"

namespace subgate {
namespace {

constexpr absl::Duration kDrainPollInterval = absl::Milliseconds(5);
// Traffic counts as paused after this long without a batch.
constexpr absl::Duration kQuietPeriod = absl::Milliseconds(250);
// The time that subscribers get to move to another gateway while publishes continue. It is short
// because durables deliver nothing during a drain.
constexpr absl::Duration kResubscribePeriod = absl::Seconds(1);

bool HasUnacknowledgedMessages(Durables& durables) {
  const absl::StatusOr<std::vector<DurableInfo>> infos = durables.List("", SIZE_MAX);
  return infos.ok() && std::ranges::any_of(*infos, [](const DurableInfo& durable) {
           return durable.in_flight_count > 0 && !durable.config.callback;
         });
}

// Decides when the phase kNotifying is complete.
class IdleDetector {
 public:
  IdleDetector(const CallRegistry& registry, absl::Time start_time)
      : registry_(registry), start_time_(start_time), last_busy_time_(start_time) {}

  // Returns true if no request or durable delivery is in flight, and subscribers have left or have
  // had time to do so.
  bool IsIdle(absl::Time now) {
    const DrainState& state = registry_.frontend().drain;
    if (state.pending_request_count() > 0) return false;
    if (registry_.CountOpenCalls(MethodRole::kSubscriber) == 0) return true;

    const int64_t traffic_count = state.traffic_count();
    const int64_t reply_batch_count = state.reply_batch_count();
    if (reply_batch_count != reply_batch_count_ ||
        (traffic_count != traffic_count_ && now - start_time_ < kResubscribePeriod)) {
      last_busy_time_ = now;
    }
    traffic_count_ = traffic_count;
    reply_batch_count_ = reply_batch_count;
    if (now - last_busy_time_ < kQuietPeriod) return false;
    last_busy_time_ = now;  // Limits how often all durables are listed.
    return !HasUnacknowledgedMessages(registry_.frontend().broker.durables());
  }

 private:
  const CallRegistry& registry_;
  const absl::Time start_time_;
  absl::Time last_busy_time_;
  int64_t traffic_count_ = 0;
  int64_t reply_batch_count_ = 0;
};

}  // namespace

absl::Status DrainState::CheckBefore(DrainPhase end_phase) const {
  if (phase() < end_phase) return absl::OkStatus();
  return wire::Error(wire::Reason::kDraining, "the gateway is shutting down; connect again");
}

void DrainCalls(CallRegistry& registry, absl::Duration timeout) {
  FrontendContext& frontend = registry.frontend();
  Clock& clock = frontend.environment.clock;
  const absl::Time start_time = clock.Now();
  const auto enter_phase = [&](DrainPhase phase) {
    frontend.drain.set_phase(phase);
    registry.WakeOpenCalls();
  };
  const auto wait_until = [&](double timeout_fraction, absl::FunctionRef<bool()> condition) {
    const absl::Time deadline = start_time + timeout_fraction * timeout;
    while (!condition() && clock.Now() + kDrainPollInterval < deadline) {
      absl::SleepFor(kDrainPollInterval);
    }
  };
  const auto has_no_calls = [&](MethodRole role) { return registry.CountOpenCalls(role) == 0; };

  enter_phase(DrainPhase::kNotifying);
  IdleDetector idle_detector(registry, start_time);
  wait_until(0.5, [&] { return idle_detector.IsIdle(clock.Now()); });

  // Subscriptions end only after the last publish, so that every accepted message is delivered.
  enter_phase(DrainPhase::kRejecting);
  frontend.broker.StopWaiting();
  wait_until(0.7, [&] { return has_no_calls(MethodRole::kSender); });

  enter_phase(DrainPhase::kClosing);
  const auto roles = {MethodRole::kSender, MethodRole::kSubscriber, MethodRole::kAdmin,
                      MethodRole::kHealth, MethodRole::kReflection};
  wait_until(0.9, [&] { return std::ranges::all_of(roles, has_no_calls); });
}

}  // namespace subgate
