// Reference counting of blocks, in bytes. A block is deleted when nothing references it, and is
// compacted when more than a third of it stays unreferenced.
#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "server/backends/embedded/block.h"
#include "server/backends/embedded/database.h"
#include "server/backends/embedded/rows.h"

namespace subgate::embedded {

// A caller that stages a change to a BacklogRow or a DeadLetterRow must report it through
// AdjustReferencedBytes(), and must call StageUsageChanges() before each commit. Not thread-safe.
class BlockManager {
 public:
  explicit BlockManager(Database& database) : database_(database) {}
  // `block_bytes` is the stored TotalsRow::block_bytes.
  absl::Status Load(int64_t block_bytes);

  // Stages a new block. Call AddStoredBytes() after the commit, or RemoveBlock() if it failed.
  void AddBlock(uint64_t block_number, std::string_view encoded, const BlockUsageRow& usage);
  void AddStoredBytes(int64_t stored_bytes) { block_bytes_ += stored_bytes; }
  // Stages the deletion of a block. `stored_bytes` is recorded as garbage.
  void RemoveBlock(uint64_t block_number, int64_t stored_bytes);
  // The total size of the messages in all blocks.
  int64_t block_bytes() const { return block_bytes_; }

  absl::StatusOr<std::shared_ptr<const Block>> ReadBlock(uint64_t block_number);

  void AdjustReferencedBytes(uint64_t block_number, int64_t delta_bytes) {
    if (delta_bytes != 0) changes_[block_number].referenced_bytes_delta += delta_bytes;
  }
  // Stages the adjusted BlockUsageRows. Deletes the blocks that are now unreferenced, and appends
  // their numbers to `removed_blocks`.
  absl::Status StageUsageChanges(absl::Time now, std::vector<uint64_t>& removed_blocks);

  // Stages the compaction of a bounded number of candidates. Returns true if no more are due. It
  // reads references from committed rows, so no change may be staged.
  absl::StatusOr<bool> CompactSparseBlocks(absl::Time now);

 private:
  struct UsageChange {
    int64_t referenced_bytes_delta = 0;
    std::optional<int64_t> compacted_bytes;  // The block's new size, if it was compacted.
  };

  absl::Status StageUsageChange(uint64_t block_number, const UsageChange& change, absl::Time now,
                                std::vector<uint64_t>& removed_blocks);
  // Returns the number of bytes read.
  absl::StatusOr<size_t> CompactBlock(uint64_t block_number);
  absl::StatusOr<std::vector<uint32_t>> ListReferencedIndexes(uint32_t durable_id,
                                                              uint64_t block_number);

  Database& database_;
  int64_t block_bytes_ = 0;
  std::map<uint64_t, UsageChange> changes_;  // By block number.
  // The CompactionCandidate rows are numbered [first_candidate_, next_candidate_).
  uint64_t first_candidate_ = 0;
  uint64_t next_candidate_ = 0;
};

// Reads individual messages, and caches the last block.
class BlockReader {
 public:
  explicit BlockReader(BlockManager& block_manager) : block_manager_(block_manager) {}
  // `index` is the message's index in its block. The result is valid until the next call.
  absl::StatusOr<std::string_view> ReadMessage(uint64_t sequence, uint32_t index);

 private:
  BlockManager& block_manager_;
  uint64_t block_number_ = 0;
  absl::StatusOr<std::shared_ptr<const Block>> block_;
};

// Appends the indexes of the durable's dead letters in the block, in ascending order.
absl::Status AppendDeadLetterIndexes(Database& database, uint32_t durable_id, uint64_t block_number,
                                     std::vector<uint32_t>& indexes);

}  // namespace subgate::embedded
