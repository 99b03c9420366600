// The settings, acknowledgements and administration of durable subscriptions. Consumers attach
// through Broker::Subscribe().
#pragma once

#include <concepts>
#include <cstdint>
#include <functional>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/time/time.h"

namespace subgate {

// subgate/v1/admin.proto documents the fields.
struct DurableConfig {
  std::string name = {};
  std::vector<std::string> patterns = {};
  absl::Duration ack_wait = absl::Seconds(30);
  int max_attempts = 10;
  absl::Duration min_backoff = absl::Seconds(1);
  absl::Duration max_backoff = absl::Minutes(5);
  int64_t max_backlog_bytes = int64_t{4} << 30;
  bool drop_oldest = false;
  absl::Duration retention = absl::ZeroDuration();
  bool ordered = false;
  // True if its consumer is an HTTP callback. Its backlog then counts against the callbacks' limit,
  // it drops its oldest messages instead of rejecting a publish, and `wait_for` includes it only by
  // name.
  bool callback = false;
  std::string owner = {};

  bool operator==(const DurableConfig&) const = default;
};

struct DurableInfo {
  DurableConfig config;
  int64_t backlog_count = 0;
  int64_t backlog_bytes = 0;
  int64_t in_flight_count = 0;
  std::optional<absl::Duration> oldest_age;
  int64_t dead_letter_count = 0;
  int consumer_count = 0;
};

struct DeadLetter {
  // The encoded Message, with its sequence, publish time and last attempt.
  std::string message;
  int64_t sequence = 0;
  std::string reason;
  absl::Time dead_time;
};

struct AckChange {
  // The values equal those in pubsub.proto.
  enum class Action : uint8_t { kAck, kNack, kExtend, kReject, kRelease, kLeave };
  std::string_view ack_id;
  Action action = Action::kAck;
  std::optional<absl::Duration> delay = {};
  std::string_view reason = {};
  // For kReject: earlier attempts that ended in kRelease, which the dead letter counts too.
  int released_attempt_count = 0;
};

struct AckFailure {
  std::string ack_id;
  absl::Status error;
};

using AckDone = std::function<void(absl::StatusOr<std::vector<AckFailure>>)>;

// Selects the durable that an operation applies to. It converts implicitly from a name.
struct DurableRef {
  template <std::convertible_to<std::string_view> Name>
  // NOLINTNEXTLINE(google-explicit-constructor)
  DurableRef(const Name& name, std::optional<std::string_view> required_owner = std::nullopt)
      : name(name), required_owner(required_owner) {}

  std::string_view name;
  // If set, the operation fails with PERMISSION_DENIED unless the durable has this non-empty owner.
  // The check is atomic with the start of the operation, which never continues on another durable
  // of the same name.
  std::optional<std::string_view> required_owner;
};

// Thread-safe. All methods except Ack() may block on the disk or the network, so do not call them
// on event threads. Their changes are persisted when they return.
class Durables {
 public:
  virtual ~Durables() = default;

  // Applies `changes` in memory and does not block. `done` may be empty. It runs on any thread,
  // possibly inside this call, once the changes are persisted. If `owner` is set, the ack ids of
  // durables with another owner are rejected.
  void Ack(std::span<const AckChange> changes, AckDone done) { Ack(changes, std::move(done), {}); }
  virtual void Ack(std::span<const AckChange> changes, AckDone done,
                   std::optional<std::string_view> owner) = 0;

  // Returns DURABLE_CONFLICT if the durable exists with different settings.
  virtual absl::StatusOr<DurableInfo> Create(const DurableConfig& config) = 0;
  // `edit` modifies a copy of the current settings, except `name` and `callback`. It runs again if
  // a concurrent update changed them. Changing the owner ends the durable's consumers.
  virtual absl::StatusOr<DurableInfo> Update(std::string_view name,
                                             const std::function<void(DurableConfig&)>& edit) = 0;
  virtual absl::StatusOr<DurableInfo> Get(DurableRef durable) = 0;
  // Returns up to `limit` durables whose names sort after `after`.
  virtual absl::StatusOr<std::vector<DurableInfo>> List(std::string_view after, size_t limit) = 0;
  // A `target` of absl::InfinitePast() is the start, and absl::InfiniteFuture() is the end.
  virtual absl::StatusOr<DurableInfo> Seek(DurableRef durable, absl::Time target) = 0;
  virtual absl::Status Delete(DurableRef durable) = 0;

  // Returns the first backlog message after `after_sequence`, in any delivery state, as an encoded
  // Message with its sequence and publish time. It does not modify the durable.
  virtual absl::StatusOr<std::optional<std::string>> Peek(std::string_view name,
                                                          int64_t after_sequence) = 0;

  // Returns the dead letters after `after_sequence`: up to `limit` and about 1 MiB, but at least
  // one if any exists.
  virtual absl::StatusOr<std::vector<DeadLetter>> ListDeadLetters(DurableRef durable,
                                                                  int64_t after_sequence,
                                                                  size_t limit) = 0;
  // Empty `sequences` selects all dead letters. Both return the number that they found.
  virtual absl::StatusOr<int64_t> RequeueDeadLetters(DurableRef durable,
                                                     std::span<const int64_t> sequences) = 0;
  virtual absl::StatusOr<int64_t> PurgeDeadLetters(DurableRef durable,
                                                   std::span<const int64_t> sequences) = 0;
};

}  // namespace subgate
