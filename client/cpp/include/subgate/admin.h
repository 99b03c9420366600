// Manages durable subscriptions and dead letters. subgate/v1/admin.proto documents each field.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "subgate/client.h"

namespace subgate::client {

enum class WhenFull : uint8_t { kRefuse = 1, kDropOldest = 2 };

// An unset field has its default value on creation and is unchanged on an update.
struct DurableConfig {
  std::string name = {};
  std::vector<std::string> subjects = {};
  std::optional<absl::Duration> ack_wait = {};
  std::optional<int> max_attempts = {};
  std::optional<absl::Duration> min_backoff = {};
  std::optional<absl::Duration> max_backoff = {};
  std::optional<int64_t> max_backlog_bytes = {};
  std::optional<WhenFull> when_full = {};
  std::optional<absl::Duration> retention = {};
  std::optional<bool> ordered = {};
  std::optional<std::string> owner = {};
};

struct DurableInfo {
  DurableConfig config;  // With every field set.
  int64_t backlog_count = 0;
  int64_t backlog_bytes = 0;
  int64_t in_flight_count = 0;
  std::optional<absl::Duration> oldest_age;
  int64_t dead_letter_count = 0;
  int consumer_count = 0;
  bool callback = false;
};

struct DeadLetter {
  OwnedMessage message;
  std::string reason;
  absl::Time dead_time;
};

class Admin {
 public:
  // `client` must outlive this.
  explicit Admin(Client& client) : client_(client) {}

  // Succeeds if one exists with the same settings.
  absl::StatusOr<DurableInfo> CreateDurable(const DurableConfig& config);
  absl::StatusOr<DurableInfo> GetDurable(const std::string& name);
  // Returns all durable subscriptions, sorted by name.
  absl::StatusOr<std::vector<DurableInfo>> ListDurables();
  absl::StatusOr<DurableInfo> UpdateDurable(const DurableConfig& config);
  // Resets the backlog to the retained messages published at or after `time`. absl::InfinitePast()
  // replays all of them, and absl::InfiniteFuture() empties the backlog.
  absl::StatusOr<DurableInfo> SeekDurable(const std::string& name, absl::Time time);
  absl::Status DeleteDurable(const std::string& name);

  // Visits the dead letters in sequence order, until `visit` returns false.
  absl::Status ListDeadLetters(const std::string& durable,
                               const std::function<bool(const DeadLetter&)>& visit);
  // These two apply to all dead letters if `sequences` is empty, and return the number affected.
  absl::StatusOr<int64_t> RequeueDeadLetters(const std::string& durable,
                                             std::span<const int64_t> sequences = {});
  absl::StatusOr<int64_t> PurgeDeadLetters(const std::string& durable,
                                           std::span<const int64_t> sequences = {});

 private:
  Client& client_;
};

}  // namespace subgate::client
