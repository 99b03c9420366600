// The rows of the index column family in format version 1. docs/storage.md has the whole format.
//
// Messages are stored once, in blocks (block.h). A block's number is the sequence of its first
// message, so a message's sequence is its block's number plus its index in the block. A durable
// references a message through a backlog row, a retained row or a dead letter row.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "server/backends/embedded/coding.h"
#include "server/backends/embedded/database.h"
#include "server/durable/records.h"
#include "server/util/status_macros.h"

namespace subgate::embedded {

using durable::BacklogRow;
using durable::CountsRow;
using durable::DeadLetterRow;
using durable::MessageMetadata;
using durable::SettingsRow;

// A key is the kind, a 4-byte owner and an 8-byte number. Both are big-endian.
enum class RowKind : char {
  //                              owner     number     value
  kTotals = 't',               // 0         0          TotalsRow
  kSettings = 's',             // 0         durable    SettingsRow
  kCounts = 'c',               // 0         durable    CountsRow
  kBacklog = 'b',              // durable   block      BacklogRow
  kRetained = 'r',             // durable   block      BacklogRow
  kDeadLetter = 'd',           // durable   sequence   DeadLetterRow
  kBlockUsage = 'u',           // 0         block      BlockUsageRow
  kCompactionCandidate = 'w',  // 0         a counter  CompactionCandidate
  kMetadata = 'e',             // A MetadataStore key replaces the owner and the number.
};

constexpr uint64_t kMaxRowNumber = UINT64_MAX;  // An exclusive bound that no row has.

std::string EncodeRowKey(RowKind kind, uint32_t owner, uint64_t number);
// Returns the key of a block or of a deduplication record.
std::string EncodeNumberKey(uint64_t number);
// Returns the number in the last 8 bytes of `key`.
uint64_t DecodeKeyNumber(std::string_view key);

struct TotalsRow {
  uint64_t next_sequence = 1;
  uint32_t next_durable = 1;
  int64_t block_bytes = 0;             // The total size of the messages in all blocks.
  uint64_t deduplication_log_end = 0;  // DeduplicationLog::end_offset().

  static void Fields(auto& row, auto& code) {
    code(row.next_sequence, row.next_durable, row.block_bytes, row.deduplication_log_end);
  }
};

template <>
struct Coding<DurableConfig> {
  static void Fields(auto& config, auto& code) {
    code(config.name, config.patterns, config.ack_wait, config.max_attempts, config.min_backoff,
         config.max_backoff, config.max_backlog_bytes, config.drop_oldest, config.retention,
         config.ordered, config.callback, config.owner);
  }
};

template <>
struct Coding<SettingsRow> {
  static void Fields(auto& row, auto& code) { code(row.token, row.deleted, row.config); }
};

template <>
struct Coding<CountsRow> {
  static void Fields(auto& row, auto& code) {
    code(row.backlog_count, row.backlog_bytes, row.dead_letter_count, row.dead_letter_bytes,
         row.retained_bytes);
  }
};

template <>
struct Coding<BacklogRow> {
  static void Fields(const BacklogRow& row, Encoder& encoder);
  static void Fields(BacklogRow& row, Decoder& decoder);
};

template <>
struct Coding<DeadLetterRow> {
  static void Fields(auto& row, auto& code) {
    code(row.message.index, row.message.size, row.message.key_hash, row.message.failures,
         row.publish_time, row.dead_time, row.accepts_late_ack, row.reason);
  }
};

struct BlockUsageRow {
  // The message sizes, summed over all backlog, retained and dead letter rows of the block.
  int64_t referenced_bytes = 0;
  int64_t stored_bytes = 0;  // The total size of the block's messages.
  bool is_compaction_candidate = false;

  static void Fields(auto& row, auto& code) {
    code(row.referenced_bytes, row.stored_bytes, row.is_compaction_candidate);
  }
};

// An entry in the queue of blocks to rewrite without their unreferenced messages.
struct CompactionCandidate {
  uint64_t block_number = 0;
  absl::Time enqueue_time;

  static void Fields(auto& row, auto& code) { code(row.block_number, row.enqueue_time); }
};

template <typename Row>
std::string EncodeRow(const Row& row) {
  std::string value;
  Encoder encoder(value);
  Coding<Row>::Fields(row, encoder);
  return value;
}

template <typename Row>
void PutRow(Database& database, const std::string& key, const Row& row) {
  database.Put(ColumnFamily::kIndex, key, EncodeRow(row));
}

absl::Status MakeBadRowError(const Database& database, std::string_view key);

template <typename Row>
absl::Status DecodeRow(const Database& database, std::string_view key, std::string_view value,
                       Row& row) {
  Decoder decoder(value);
  Coding<Row>::Fields(row, decoder);
  return decoder.succeeded() ? absl::OkStatus() : MakeBadRowError(database, key);
}

// Returns nullopt if the row does not exist.
template <typename Row>
absl::StatusOr<std::optional<Row>> GetRow(Database& database, const std::string& key) {
  std::string value;
  const absl::StatusOr<bool> found = database.Get(ColumnFamily::kIndex, key, value);
  SUBGATE_RETURN_IF_ERROR(found.status());
  std::optional<Row> row;
  if (*found) SUBGATE_RETURN_IF_ERROR(DecodeRow(database, key, value, row.emplace()));
  return row;
}

// The rows of one kind and owner whose numbers are in [from, to).
struct RowRange {
  RowKind kind;
  uint32_t owner = 0;
  uint64_t from = 0;
  uint64_t to = kMaxRowNumber;
};

// Calls `visit(number, Row&)` until it returns false. Returns true if it never did.
template <typename Row>
absl::StatusOr<bool> ScanRows(Database& database, const RowRange& range,
                              absl::FunctionRef<bool(uint64_t, Row&)> visit) {
  Row row;
  absl::Status decode_status;
  bool should_continue = true;
  const auto decode_and_visit = [&](std::string_view key, std::string_view value) {
    decode_status = DecodeRow(database, key, value, row);
    should_continue = decode_status.ok() && visit(DecodeKeyNumber(key), row);
    return should_continue;
  };
  SUBGATE_RETURN_IF_ERROR(
      database.Scan(ColumnFamily::kIndex, EncodeRowKey(range.kind, range.owner, range.from),
                    EncodeRowKey(range.kind, range.owner, range.to), decode_and_visit));
  SUBGATE_RETURN_IF_ERROR(decode_status);
  return should_continue;
}

// Like ScanRows(), for a `visit` that can fail. Its error ends the scan and is returned.
template <typename Row>
absl::StatusOr<bool> VisitRows(Database& database, const RowRange& range,
                               absl::FunctionRef<absl::StatusOr<bool>(uint64_t, Row&)> visit) {
  absl::StatusOr<bool> visit_result = true;
  const absl::StatusOr<bool> scan_result =
      ScanRows<Row>(database, range, [&](uint64_t number, Row& row) {
        visit_result = visit(number, row);
        return visit_result.value_or(false);
      });
  return scan_result.ok() ? visit_result : scan_result;
}

}  // namespace subgate::embedded
