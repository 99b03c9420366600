// Decides how a DeliveryWorker reacts to a failed POST.
//
// An HTTP status does not show whether the endpoint is failing or the message is unacceptable, and
// only an unacceptable message may become a dead letter. The policy tells them apart in three
// steps:
//
// 1. A message that has failed several times becomes a *suspect*.
// 2. Unless the endpoint has just accepted another message, the worker sends *probes*: the messages
//    behind the suspect in the backlog. While none is accepted, nothing becomes a dead letter.
// 3. After an accepted message, the suspect is retried without delay. Each failure is a
//    *confirmation*, and the number that a dead letter requires makes a run of random failures
//    improbable. Each dead letter requires an accepted message of its own.
#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <optional>

#include "absl/status/statusor.h"
#include "server/net/message.h"

namespace subgate::websub {

enum class FailureKind : uint8_t {
  kUnavailable,  // Independent of the message: no connection, 429, 503, or Retry-After.
  kAmbiguous,    // Caused by either: a timeout, or a status such as 404 or 500.
  kRejected,     // The status names the content as the cause: 400, 413, 415 or 422.
};

// `result` must be an error or a response whose status is not 2xx.
FailureKind ClassifyFailure(const absl::StatusOr<http::Response>& result);

// The state for one callback. Messages are identified by their sequence. It performs no I/O and
// reads no clock. Not thread-safe.
class RetryPolicy {
 public:
  static constexpr int kProbesPerRound = 16;

  enum class Action : uint8_t {
    kRetryNow,
    kDelayMessage,   // Retry after the backoff, and continue with other messages meanwhile.
    kPauseEndpoint,  // Send nothing but probes until the backoff has elapsed.
    kDeadLetter,
  };
  struct Decision {
    Action action;
    int failure_count;  // The message's failed POSTs, including this one.
    bool needs_probes = false;
  };

  void set_concurrency(size_t concurrency) { concurrency_ = concurrency; }
  // Returns 1 while the endpoint appears to be down, and otherwise the concurrency.
  size_t GetMaxInFlight() const { return IsEndpointDown() ? 1 : concurrency_; }
  int GetFailureCount(int64_t sequence) const;

  void RecordSuccess(int64_t sequence);
  Decision RecordFailure(int64_t sequence, FailureKind kind);

  // Starts a round of up to kProbesPerRound probes. It continues where the previous round ended, so
  // that a run of unacceptable messages of any length is passed.
  void StartProbeRound(int64_t suspect_sequence);
  // Returns the sequence that the next probe must follow, or nullopt if the round has ended.
  std::optional<int64_t> GetProbeCursor() const;
  void RecordProbeSuccess(int64_t sequence);
  void RecordProbeFailure(int64_t sequence, FailureKind kind);
  // No message follows the cursor. This round stays open for new messages, and the next one starts
  // again behind its suspect.
  void RecordEndOfBacklog() { reached_end_of_backlog_ = true; }

  // Returns true, once, if the endpoint accepted `sequence` as a probe and has accepted no earlier
  // message since. It can then be acknowledged without another POST.
  bool ConsumeAcceptedProbe(int64_t sequence);

 private:
  struct MessageState {
    int failure_count = 0;
    int attributable_count = 0;  // The failures whose kind was not kUnavailable.
    int confirmation_count = 0;
    uint64_t last_failure_index = 0;  // The value of `failure_index_` at its last failure.
  };

  bool IsEndpointDown() const { return failing_message_count_ >= concurrency_; }
  bool IsSuspect(int64_t sequence, const MessageState& message, FailureKind kind) const;
  int GetRequiredConfirmations(FailureKind kind) const;
  void RecordAcceptance(int64_t sequence);
  // Returns the state of `sequence`. To add one at the limit, it evicts another.
  MessageState& TrackMessage(int64_t sequence);

  size_t concurrency_ = 1;
  std::map<int64_t, MessageState> failed_messages_;
  uint64_t failure_index_ = 0;  // Incremented by each RecordFailure().
  uint64_t failure_index_at_last_success_ = 0;
  size_t failing_message_count_ = 0;  // The distinct messages that failed since the last success.
  // True if only confirmations have followed the last success, and no dead letter.
  bool is_endpoint_healthy_ = false;
  // A decaying maximum of the failures that accepted messages needed. It is 0 for an endpoint whose
  // responses are deterministic.
  double transient_failure_peak_ = 0;

  int remaining_probe_count_ = 0;
  int64_t probe_cursor_ = 0;
  bool reached_end_of_backlog_ = false;
  int64_t accepted_probe_sequence_ = 0;  // 0 if there is none.
};

}  // namespace subgate::websub
