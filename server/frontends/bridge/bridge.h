// The state that the workers of one bridge share: its options, health and counters.
#pragma once

#include <array>
#include <atomic>
#include <map>
#include <memory>
#include <string>
#include <string_view>

#include "server/auth/authenticator.h"
#include "server/broker/broker.h"
#include "server/frontends/bridge/options.h"
#include "server/util/mutex.h"
#include "server/util/rate_limited_log.h"

namespace subgate::bridges {

// Ordered from best to worst. A bridge has the worst state of its components.
enum class State : uint8_t { kUp, kStandby, kConnecting, kDown };

// Why a message was not forwarded, and the corresponding values of the metric label `reason`.
enum class FailureReason : uint8_t { kUnmapped, kTooLarge, kRejected, kDown };
constexpr std::array kFailureReasonLabels = {"unmapped", "too_large", "refused", "down"};

// The referenced objects outlive the bridges.
struct Context {
  Broker& broker;
  Authenticator& authenticator;
  const Environment& environment;
  // Identifies this gateway or, on NATS, its cluster.
  std::string gateway_id;
  PasswordReader read_password;
};

// Thread-safe.
class Bridge {
 public:
  struct Counters {
    std::atomic<int64_t>& failed(FailureReason reason) {
      return failed_by_reason[static_cast<size_t>(reason)];
    }

    std::atomic<int64_t> inbound = 0;
    std::atomic<int64_t> outbound = 0;
    std::atomic<int64_t> echoes = 0;
    std::atomic<int64_t> outages = 0;
    std::atomic<int64_t> gaps = 0;
    std::array<std::atomic<int64_t>, kFailureReasonLabels.size()> failed_by_reason = {};
  };
  struct Health {
    bool operator==(const Health&) const = default;

    State state = State::kUp;
    std::string error = {};
  };

  Bridge(Options options, Context context);

  const Options& options() const { return options_; }
  const Context& context() const { return context_; }
  Counters& counters() { return counters_; }
  // `the bridge "NAME"`, to begin a log line with.
  const std::string& log_prefix() const { return log_prefix_; }

  // Returns the principal of the bridge's `identity`, or an unrestricted one if it has none. Fails
  // if the identity no longer exists.
  absl::StatusOr<std::shared_ptr<Principal>> GetPrincipal() const;

  // Returns the hop (see loop_detection.h) for one of the remote server's channels or topics.
  std::string FormatHop(std::string_view remote_name) const;

  // Records the health of `component`, such as a worker, and logs a change of the bridge's state.
  void SetHealth(const void* component, Health health);
  // Unless the state is kDown, `error` describes the most recent message that was not forwarded.
  Health GetHealth() const;

  // Counts and logs one message that was not forwarded. `description` names it and the cause.
  void ReportFailedMessage(FailureReason reason, const std::string& description);

 private:
  Health FindWorstHealth() const ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  const Options options_;
  const Context context_;
  const std::string log_prefix_;
  const std::shared_ptr<Principal> unrestricted_principal_;
  Counters counters_;
  RateLimitedLog failure_log_{absl::Seconds(10), /*lines_per_interval=*/100};

  mutable Mutex mutex_;
  std::map<const void*, Health> health_by_component_ ABSL_GUARDED_BY(mutex_);
  std::string last_failure_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace subgate::bridges
