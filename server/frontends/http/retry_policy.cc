#include "server/frontends/http/retry_policy.h"

#include <algorithm>
#include <iterator>

namespace subgate::websub {
namespace {

struct Thresholds {
  int failures_to_suspect;
  int confirmations;
};

// If an endpoint fails at random half of the time, 30 failures in a row have a probability of 1e-9.
constexpr Thresholds kAmbiguousThresholds = {.failures_to_suspect = 5, .confirmations = 25};
constexpr Thresholds kRejectedThresholds = {.failures_to_suspect = 2, .confirmations = 3};

// An endpoint that has accepted messages after failing them requires up to 128 more confirmations.
constexpr int kConfirmationsPerTransientFailure = 8;
constexpr int kMaxTransientFailurePeak = 16;
constexpr double kTransientFailureDecay = 0.97;  // For each accepted message.

constexpr size_t kMaxTrackedMessages = 1024;
// A message that took no part in this many failures is assumed to have left the backlog.
constexpr uint64_t kStaleAfterFailures = 64 * kMaxTrackedMessages;

const Thresholds& GetThresholds(FailureKind kind) {
  return kind == FailureKind::kRejected ? kRejectedThresholds : kAmbiguousThresholds;
}

}  // namespace

FailureKind ClassifyFailure(const absl::StatusOr<http::Response>& result) {
  if (!result.ok()) {
    return absl::IsAborted(result.status()) ? FailureKind::kAmbiguous : FailureKind::kUnavailable;
  }
  if (http::FindHeader(result->headers, "Retry-After")) return FailureKind::kUnavailable;
  switch (result->status) {
    case 429:
    case 503:
      return FailureKind::kUnavailable;
    case 400:
    case 413:
    case 415:
    case 422:
      return FailureKind::kRejected;
    default:
      return FailureKind::kAmbiguous;
  }
}

int RetryPolicy::GetFailureCount(int64_t sequence) const {
  const auto found = failed_messages_.find(sequence);
  return found == failed_messages_.end() ? 0 : found->second.failure_count;
}

void RetryPolicy::RecordSuccess(int64_t sequence) {
  RecordAcceptance(sequence);
  failed_messages_.erase(sequence);
  // The probe overtook this message. Sending it again restores the order.
  if (sequence < accepted_probe_sequence_) accepted_probe_sequence_ = 0;
}

RetryPolicy::Decision RetryPolicy::RecordFailure(int64_t sequence, FailureKind kind) {
  MessageState& message = TrackMessage(sequence);
  const bool failed_since_success = message.last_failure_index > failure_index_at_last_success_;
  ++failure_index_;
  message.last_failure_index = failure_index_;
  ++message.failure_count;
  if (kind != FailureKind::kUnavailable) ++message.attributable_count;
  const int failure_count = message.failure_count;
  const bool is_suspect = IsSuspect(sequence, message, kind);

  if (is_suspect && is_endpoint_healthy_) {
    ++message.confirmation_count;
    if (message.confirmation_count < GetRequiredConfirmations(kind)) {
      return {Action::kRetryNow, failure_count};
    }
    failed_messages_.erase(sequence);
    is_endpoint_healthy_ = false;
    return {Action::kDeadLetter, failure_count};
  }

  is_endpoint_healthy_ = false;
  if (!failed_since_success) ++failing_message_count_;
  if (kind == FailureKind::kUnavailable) remaining_probe_count_ = 0;
  const bool pauses = kind == FailureKind::kUnavailable || IsEndpointDown();
  return {pauses ? Action::kPauseEndpoint : Action::kDelayMessage, failure_count, is_suspect};
}

void RetryPolicy::StartProbeRound(int64_t suspect_sequence) {
  if (suspect_sequence < accepted_probe_sequence_) {
    probe_cursor_ = accepted_probe_sequence_ - 1;
  } else if (reached_end_of_backlog_ || probe_cursor_ < suspect_sequence) {
    probe_cursor_ = suspect_sequence;
  }
  reached_end_of_backlog_ = false;
  remaining_probe_count_ = kProbesPerRound;
}

std::optional<int64_t> RetryPolicy::GetProbeCursor() const {
  if (remaining_probe_count_ <= 0) return std::nullopt;
  return probe_cursor_;
}

void RetryPolicy::RecordProbeSuccess(int64_t sequence) {
  RecordAcceptance(sequence);
  accepted_probe_sequence_ = sequence;
}

void RetryPolicy::RecordProbeFailure(int64_t sequence, FailureKind kind) {
  // A probe must not evict the suspect's state.
  if (failed_messages_.size() < kMaxTrackedMessages || failed_messages_.contains(sequence)) {
    ++failed_messages_[sequence].failure_count;
  }
  is_endpoint_healthy_ = false;
  probe_cursor_ = sequence;
  reached_end_of_backlog_ = false;
  remaining_probe_count_ = kind == FailureKind::kUnavailable ? 0 : remaining_probe_count_ - 1;
}

bool RetryPolicy::ConsumeAcceptedProbe(int64_t sequence) {
  if (sequence != accepted_probe_sequence_) return false;
  accepted_probe_sequence_ = 0;
  failed_messages_.erase(sequence);
  return true;
}

bool RetryPolicy::IsSuspect(int64_t sequence, const MessageState& message, FailureKind kind) const {
  if (kind == FailureKind::kUnavailable) return false;
  // The messages before an accepted probe have already failed as probes.
  return sequence < accepted_probe_sequence_ ||
         message.attributable_count >= GetThresholds(kind).failures_to_suspect;
}

int RetryPolicy::GetRequiredConfirmations(FailureKind kind) const {
  return GetThresholds(kind).confirmations +
         static_cast<int>(kConfirmationsPerTransientFailure * transient_failure_peak_);
}

void RetryPolicy::RecordAcceptance(int64_t sequence) {
  transient_failure_peak_ *= kTransientFailureDecay;
  if (const auto found = failed_messages_.find(sequence); found != failed_messages_.end()) {
    const double failures = std::min(found->second.attributable_count, kMaxTransientFailurePeak);
    transient_failure_peak_ = std::max(transient_failure_peak_, failures);
  }
  is_endpoint_healthy_ = true;
  failing_message_count_ = 0;
  failure_index_at_last_success_ = failure_index_;
  remaining_probe_count_ = 0;
  probe_cursor_ = 0;
}

// A full backlog drops its oldest messages, so stale states have the lowest sequences. Otherwise
// the highest is evicted, which lets the oldest messages accumulate their confirmations.
RetryPolicy::MessageState& RetryPolicy::TrackMessage(int64_t sequence) {
  if (failed_messages_.size() >= kMaxTrackedMessages && !failed_messages_.contains(sequence)) {
    const auto oldest = failed_messages_.begin();
    const bool is_stale = failure_index_ - oldest->second.last_failure_index > kStaleAfterFailures;
    failed_messages_.erase(is_stale ? oldest : std::prev(failed_messages_.end()));
  }
  return failed_messages_[sequence];
}

}  // namespace subgate::websub
