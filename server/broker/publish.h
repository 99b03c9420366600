// The options and the result of Broker::Publish().
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/time/time.h"

namespace subgate {

enum class Requirement : uint8_t { kNone, kReceiver, kStorage };

constexpr absl::Duration kMaxWaitForTimeout = absl::Minutes(10);

struct WaitFor {
  // If empty, all matching durables except those of callbacks.
  std::vector<std::string> durables = {};
  absl::Duration timeout = absl::Seconds(5);
};

// What the backend remembers between the batches of one publisher. A frontend keeps one for each
// stream, and publishes with it from one thread at a time.
struct PublisherState {
  // The last live subscriber with free capacity that received a message from this publisher.
  uint64_t last_subscriber_id = 0;
  absl::Time last_delivery_time = absl::InfinitePast();
  // When a durable subscription last stored one of its messages.
  absl::Time last_stored_time = absl::InfinitePast();
};

struct PublishOptions {
  Requirement require = Requirement::kNone;
  std::optional<WaitFor> wait_for = {};
  // Null for a unary publish. Pausing does not limit the number of those, so past a cap they are
  // rejected instead.
  PublisherState* publisher = nullptr;
  // If set, returns the publisher's address or name for the log. It is called only inside
  // Broker::Publish(), and only if the publisher is paused.
  std::function<std::string()> get_peer = {};
};

struct MessageOutcome {
  int32_t receivers = 0;  // Live subscriptions, queue groups and durables.
  bool stored = false;
  bool duplicate = false;
};

struct Confirmation {
  // The values equal those in pubsub.proto.
  enum class Outcome : uint8_t {
    kAcknowledged = 1,
    kDeadLettered,
    kTimedOut,
    kDropped,
    kNotMatched,
    kDuplicate,  // Set by frontends. A backend returns no confirmation for a duplicate.
  };
  size_t message_index;
  std::string durable;
  Outcome outcome;
  absl::Duration elapsed = {};
  std::string reason = {};
};

struct PublishResult {
  std::vector<MessageOutcome> messages;
  std::vector<Confirmation> confirmations;
};

using PublishDone = std::function<void(absl::StatusOr<PublishResult>)>;

// kPause means that the batch was accepted, but the caller must send no more until `done` has run.
enum class Flow : uint8_t { kContinue, kPause };

}  // namespace subgate
