// Error reasons. One table defines each reason's status code and its name in logs and metrics.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>

#include "absl/status/status.h"
#include "subgate/reason.h"  // IWYU pragma: export

namespace subgate::wire {

// X(enumerator, public name, canonical code). The names are part of the API: see docs/errors.md.
#define SUBGATE_REASONS(X)                                     \
  X(kMalformedRequest, "MALFORMED_REQUEST", kInvalidArgument)  \
  X(kInvalidSubject, "INVALID_SUBJECT", kInvalidArgument)      \
  X(kReservedSubject, "RESERVED_SUBJECT", kInvalidArgument)    \
  X(kInvalidArgument, "INVALID_ARGUMENT", kInvalidArgument)    \
  X(kMessageTooLarge, "MESSAGE_TOO_LARGE", kResourceExhausted) \
  X(kBatchTooLarge, "BATCH_TOO_LARGE", kResourceExhausted)     \
  X(kLimitReached, "LIMIT_REACHED", kResourceExhausted)        \
  X(kNoReceiver, "NO_RECEIVER", kFailedPrecondition)           \
  X(kNotStored, "NOT_STORED", kFailedPrecondition)             \
  X(kNoResponders, "NO_RESPONDERS", kNotFound)                 \
  X(kRequestTimeout, "REQUEST_TIMEOUT", kDeadlineExceeded)     \
  X(kResponderError, "RESPONDER_ERROR", kUnknown)              \
  X(kSlowSubscriber, "SLOW_SUBSCRIBER", kResourceExhausted)    \
  X(kSubscriberFull, "SUBSCRIBER_FULL", kResourceExhausted)    \
  X(kMemoryBudget, "MEMORY_BUDGET", kResourceExhausted)        \
  X(kClientLeft, "CLIENT_LEFT", kCancelled)                    \
  X(kStreamAge, "STREAM_AGE", kUnavailable)                    \
  X(kDraining, "DRAINING", kUnavailable)                       \
  X(kDurableNotFound, "DURABLE_NOT_FOUND", kNotFound)          \
  X(kDurableConflict, "DURABLE_CONFLICT", kFailedPrecondition) \
  X(kBacklogFull, "BACKLOG_FULL", kResourceExhausted)          \
  X(kInvalidAckId, "INVALID_ACK_ID", kInvalidArgument)         \
  X(kStaleAckId, "STALE_ACK_ID", kFailedPrecondition)          \
  X(kWebSubNotFound, "WEBSUB_NOT_FOUND", kNotFound)            \
  X(kUnauthenticated, "UNAUTHENTICATED", kUnauthenticated)     \
  X(kPermissionDenied, "PERMISSION_DENIED", kPermissionDenied) \
  X(kRightsChanged, "RIGHTS_CHANGED", kUnavailable)            \
  X(kNatsUnavailable, "NATS_UNAVAILABLE", kUnavailable)        \
  X(kStorageFailed, "STORAGE_FAILED", kUnavailable)

enum class Reason : uint8_t {
#define SUBGATE_ENUMERATOR(enumerator, name, code) enumerator,
  SUBGATE_REASONS(SUBGATE_ENUMERATOR)
#undef SUBGATE_ENUMERATOR
};

// The gRPC trailer that carries the reason's name.
constexpr char kReasonTrailer[] = "subgate-reason";

std::span<const Reason> GetAllReasons();
std::string_view GetReasonName(Reason reason);

// `message` states the cause and the remedy. Untrusted text in it must go through Quote().
absl::Status Error(Reason reason, const std::string& message);
absl::Status WithReason(absl::Status status, std::string_view reason_name);
// Returns `status` with `prefix` prepended to its message. The code and reason are unchanged.
absl::Status WithPrefix(const std::string& prefix, const absl::Status& status);

bool HasReason(const absl::Status& status, Reason reason);

}  // namespace subgate::wire
