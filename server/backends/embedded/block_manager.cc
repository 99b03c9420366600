#include "server/backends/embedded/block_manager.h"

#include <bitset>
#include <string>
#include <utility>

#include "server/util/log.h"
#include "server/util/status_macros.h"

namespace subgate::embedded {
namespace {

// Most sparse blocks are being consumed, and are deleted within this time.
constexpr absl::Duration kCompactionDelay = absl::Seconds(5);
// The limits of one call to CompactSparseBlocks().
constexpr size_t kMaxBlocksPerCompaction = 256;
constexpr size_t kMaxBytesPerCompaction = size_t{1} << 20;

std::string EncodeUsageKey(uint64_t block_number) {
  return EncodeRowKey(RowKind::kBlockUsage, 0, block_number);
}

}  // namespace

absl::Status BlockManager::Load(int64_t block_bytes) {
  block_bytes_ = block_bytes;
  // Recorded garbage is not persisted, so estimate it. The margins allow for per-block overhead.
  const auto disk_bytes = static_cast<int64_t>(database_.GetSizeBytes(ColumnFamily::kBlocks));
  const int64_t garbage_bytes = disk_bytes - block_bytes * 9 / 8;
  if (garbage_bytes > block_bytes / 4) {
    database_.RecordGarbage(ColumnFamily::kBlocks, EncodeNumberKey(0),
                            EncodeNumberKey(kMaxRowNumber), garbage_bytes);
  }
  const auto track_range = [&](uint64_t number, CompactionCandidate&) {
    if (next_candidate_ == 0) first_candidate_ = number;
    next_candidate_ = number + 1;
    return true;
  };
  return ScanRows<CompactionCandidate>(database_, {RowKind::kCompactionCandidate}, track_range)
      .status();
}

void BlockManager::AddBlock(uint64_t block_number, std::string_view encoded,
                            const BlockUsageRow& usage) {
  database_.Put(ColumnFamily::kBlocks, EncodeNumberKey(block_number), encoded);
  PutRow(database_, EncodeUsageKey(block_number), usage);
}

void BlockManager::RemoveBlock(uint64_t block_number, int64_t stored_bytes) {
  const std::string key = EncodeNumberKey(block_number);
  database_.Delete(ColumnFamily::kBlocks, key);
  database_.RecordGarbage(ColumnFamily::kBlocks, key, key, stored_bytes);
  database_.Delete(ColumnFamily::kIndex, EncodeUsageKey(block_number));
}

absl::StatusOr<std::shared_ptr<const Block>> BlockManager::ReadBlock(uint64_t block_number) {
  const std::string key = EncodeNumberKey(block_number);
  std::string encoded;  // A missing row leaves it empty, which is malformed.
  SUBGATE_RETURN_IF_ERROR(database_.Get(ColumnFamily::kBlocks, key, encoded).status());
  std::shared_ptr<const Block> block = Block::Parse(std::move(encoded));
  if (block == nullptr) return MakeBadRowError(database_, key);
  return block;
}

absl::Status BlockManager::StageUsageChanges(absl::Time now,
                                             std::vector<uint64_t>& removed_blocks) {
  // After an error, the remaining changes are kept for the next call.
  while (!changes_.empty()) {
    const auto& [block_number, change] = *changes_.begin();
    SUBGATE_RETURN_IF_ERROR(StageUsageChange(block_number, change, now, removed_blocks));
    changes_.erase(changes_.begin());
  }
  return absl::OkStatus();
}

absl::Status BlockManager::StageUsageChange(uint64_t block_number, const UsageChange& change,
                                            absl::Time now, std::vector<uint64_t>& removed_blocks) {
  const std::string key = EncodeUsageKey(block_number);
  absl::StatusOr<std::optional<BlockUsageRow>> row = GetRow<BlockUsageRow>(database_, key);
  SUBGATE_RETURN_IF_ERROR(row.status());
  if (!*row) return MakeBadRowError(database_, key);
  BlockUsageRow& usage = **row;
  usage.referenced_bytes += change.referenced_bytes_delta;
  if (change.compacted_bytes) {
    const std::string block_key = EncodeNumberKey(block_number);
    database_.RecordGarbage(ColumnFamily::kBlocks, block_key, block_key, usage.stored_bytes);
    block_bytes_ -= usage.stored_bytes - *change.compacted_bytes;
    usage.stored_bytes = *change.compacted_bytes;
    usage.is_compaction_candidate = false;
  }
  if (usage.referenced_bytes == 0) {
    block_bytes_ -= usage.stored_bytes;
    RemoveBlock(block_number, usage.stored_bytes);
    removed_blocks.push_back(block_number);
    return absl::OkStatus();
  }
  if (!usage.is_compaction_candidate && usage.referenced_bytes * 3 < usage.stored_bytes * 2) {
    usage.is_compaction_candidate = true;
    PutRow(database_, EncodeRowKey(RowKind::kCompactionCandidate, 0, next_candidate_),
           CompactionCandidate{block_number, now});
    ++next_candidate_;
  }
  PutRow(database_, key, usage);
  return absl::OkStatus();
}

absl::StatusOr<bool> BlockManager::CompactSparseBlocks(absl::Time now) {
  if (first_candidate_ == next_candidate_) return true;
  size_t block_count = 0;
  size_t total_bytes_read = 0;
  bool is_next_due = true;
  const auto compact = [&](uint64_t number, CompactionCandidate& candidate) {
    // The absolute value allows for a wall clock that was set back.
    is_next_due = absl::AbsDuration(now - candidate.enqueue_time) >= kCompactionDelay;
    if (!is_next_due) return false;
    const absl::StatusOr<size_t> bytes_read = CompactBlock(candidate.block_number);
    if (!bytes_read.ok()) Log(LogLevel::kError, bytes_read.status().message());
    database_.Delete(ColumnFamily::kIndex, EncodeRowKey(RowKind::kCompactionCandidate, 0, number));
    first_candidate_ = number + 1;
    total_bytes_read += bytes_read.value_or(0);
    ++block_count;
    return block_count < kMaxBlocksPerCompaction && total_bytes_read < kMaxBytesPerCompaction;
  };
  const absl::StatusOr<bool> reached_end = ScanRows<CompactionCandidate>(
      database_, {RowKind::kCompactionCandidate, 0, first_candidate_}, compact);
  SUBGATE_RETURN_IF_ERROR(reached_end.status());
  return *reached_end || !is_next_due;
}

absl::StatusOr<size_t> BlockManager::CompactBlock(uint64_t block_number) {
  const auto usage = GetRow<BlockUsageRow>(database_, EncodeUsageKey(block_number));
  SUBGATE_RETURN_IF_ERROR(usage.status());
  if (!*usage) return 0;  // The block has been deleted.
  const absl::StatusOr<std::shared_ptr<const Block>> block = ReadBlock(block_number);
  SUBGATE_RETURN_IF_ERROR(block.status());

  std::bitset<kMaxBlockMessages> is_referenced;
  std::vector<uint32_t> durable_ids;
  for (const uint32_t durable_id : (*block)->durables()) {
    const absl::StatusOr<std::vector<uint32_t>> indexes =
        ListReferencedIndexes(durable_id, block_number);
    SUBGATE_RETURN_IF_ERROR(indexes.status());
    for (const uint32_t index : *indexes) is_referenced.set(index);
    if (!indexes->empty()) durable_ids.push_back(durable_id);
  }
  BlockWriter writer;
  for (uint32_t index = 0; index < kMaxBlockMessages; ++index) {
    if (is_referenced[index]) writer.Add(index, (*block)->message(index));
  }
  changes_[block_number].compacted_bytes = writer.message_bytes();
  database_.Put(ColumnFamily::kBlocks, EncodeNumberKey(block_number),
                std::move(writer).Finish(durable_ids));
  return (*block)->memory_bytes();
}

absl::StatusOr<std::vector<uint32_t>> BlockManager::ListReferencedIndexes(uint32_t durable_id,
                                                                          uint64_t block_number) {
  std::vector<uint32_t> indexes;
  for (const RowKind kind : {RowKind::kBacklog, RowKind::kRetained}) {
    const auto row = GetRow<BacklogRow>(database_, EncodeRowKey(kind, durable_id, block_number));
    SUBGATE_RETURN_IF_ERROR(row.status());
    if (!*row) continue;
    for (const MessageMetadata& message : (*row)->messages) indexes.push_back(message.index);
  }
  SUBGATE_RETURN_IF_ERROR(AppendDeadLetterIndexes(database_, durable_id, block_number, indexes));
  return indexes;
}

absl::StatusOr<std::string_view> BlockReader::ReadMessage(uint64_t sequence, uint32_t index) {
  const uint64_t block_number = sequence - index;
  if (block_number != block_number_) {
    block_number_ = block_number;
    block_ = block_manager_.ReadBlock(block_number);
  }
  SUBGATE_RETURN_IF_ERROR(block_.status());
  return (*block_)->message(index);
}

absl::Status AppendDeadLetterIndexes(Database& database, uint32_t durable_id, uint64_t block_number,
                                     std::vector<uint32_t>& indexes) {
  const RowRange range{RowKind::kDeadLetter, durable_id, block_number,
                       block_number + kMaxBlockMessages};
  const auto append_index = [&](uint64_t sequence, DeadLetterRow& row) {
    const bool is_in_block = sequence - row.message.index == block_number;
    if (is_in_block) indexes.push_back(row.message.index);
    return is_in_block;
  };
  return ScanRows<DeadLetterRow>(database, range, append_index).status();
}

}  // namespace subgate::embedded
