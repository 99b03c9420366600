// The data that the delivery state machine exchanges with its storage.
//
// Messages with consecutive sequences form a *block*, whose number is the sequence of its first
// message. A message's sequence is thus its block number plus its index in the block. A durable's
// backlog is a list of *rows*, one for each block in which it has unacknowledged messages.
#pragma once

#include <compare>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/time/time.h"
#include "server/broker/durables.h"

namespace subgate::durable {

constexpr size_t kMaxBlockMessages = 512;
// Greater than every block number.
constexpr uint64_t kEndBlock = UINT64_MAX;

// Positions have the same order as sequences.
struct MessagePosition {
  uint64_t block = 0;
  uint32_t index = 0;

  uint64_t sequence() const { return block + index; }
  auto operator<=>(const MessagePosition&) const = default;
};

// The encoded messages of one block. A subclass owns the bytes.
class MessageBlock {
 public:
  // Returns an empty view if the block has no message at `index`.
  std::string_view message(size_t index) const {
    return index < messages_.size() ? messages_[index] : std::string_view();
  }

 protected:
  std::vector<std::string_view> messages_;
};

// The fields that scheduling a message needs. Only its delivery reads the block.
struct MessageMetadata {
  uint32_t index = 0;
  uint32_t size = 0;      // The size of the encoded Message.
  uint32_t key_hash = 0;  // 0 if the message has no key.
  uint32_t failures = 0;  // The number of charged attempts.
  // The earliest wall time of its next delivery. The epoch means no delay.
  absl::Time redelivery_time = absl::UnixEpoch();
  // True if it was in flight when a stream broke. It must then be delivered alone.
  bool isolated = false;
};

// The messages of one block that one durable references.
struct BacklogRow {
  absl::Time publish_time;
  std::vector<MessageMetadata> messages;  // Sorted by index.

  int64_t message_bytes() const {
    int64_t total = 0;
    for (const MessageMetadata& message : messages) total += message.size;
    return total;
  }
};

struct DeadLetterRow {
  MessageMetadata message;
  absl::Time publish_time;
  absl::Time dead_time;
  // True if its last delivery got no response, so an ack may still arrive.
  bool accepts_late_ack = false;
  std::string reason;
};

struct SettingsRow {
  DurableConfig config;
  // A random number that identifies the durable in its ack ids. A seek replaces it.
  uint32_t token = 0;
  // True while the rows of a deleted durable are being removed.
  bool deleted = false;
};

// The totals of a durable's rows, which are stored so that start-up need not read the rows.
struct CountsRow {
  int64_t backlog_count = 0;
  int64_t backlog_bytes = 0;
  int64_t dead_letter_count = 0;
  int64_t dead_letter_bytes = 0;
  int64_t retained_bytes = 0;

  CountsRow& operator+=(const CountsRow& other) {
    backlog_count += other.backlog_count;
    backlog_bytes += other.backlog_bytes;
    dead_letter_count += other.dead_letter_count;
    dead_letter_bytes += other.dead_letter_bytes;
    retained_bytes += other.retained_bytes;
    return *this;
  }
};

// A modification of one backlog row.
struct BacklogChange {
  uint64_t block = 0;
  // If `partial` is false, this replaces the stored row, and an empty row is deleted. Otherwise the
  // stored row also keeps its messages that are in neither `row` nor `removed_indexes`.
  BacklogRow row = {};
  bool partial = false;
  std::vector<uint32_t> removed_indexes = {};  // Sorted.
  int64_t byte_delta = 0;                      // The change of the stored row's message_bytes().

  // Returns the result of a partial change to `stored`.
  BacklogRow MergeInto(const BacklogRow& stored) const;
};

struct PendingDeadLetter {
  uint64_t sequence = 0;
  DeadLetterRow row;
};

// What has changed in one durable since its last save. It must be stored atomically.
struct DurableChanges {
  std::vector<BacklogChange> backlog = {};
  std::vector<PendingDeadLetter> dead_letters = {};
  std::optional<SettingsRow> settings = {};
  CountsRow counts = {};
  // True if the durable is deleted and has no rows left. Its settings and counts are then erased.
  bool erased = false;
};

}  // namespace subgate::durable
