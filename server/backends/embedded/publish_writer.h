// Writes the publishes of one commit: their blocks, and a backlog row for each block and durable.
//
// Publishes are merged by DurableSet, and durables that store the same messages of a block share
// one encoding of the row. Many small publishes thus cost about as much as one batch.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/container/inlined_vector.h"
#include "server/backends/embedded/block_builder.h"
#include "server/backends/embedded/embedded_storage.h"

namespace subgate::embedded {

// Returns about the number of bytes that `publish` adds to a commit.
size_t EstimatePublishCost(const PendingPublish& publish);

// For the storage thread. Call the methods in the order of their declaration.
class PublishWriter {
 public:
  explicit PublishWriter(EmbeddedStorage& storage) : storage_(storage) {}

  // Takes publishes from the queue. Call it under the same lock as Durable::TakeChanges(), because
  // both record the durables' counts.
  void TakePublishes(durable::ClockSnapshot now) SUBGATE_ENGINE_LOCKED;
  void StageRows();
  // The size of the messages in the new blocks.
  int64_t stored_bytes() const { return stored_bytes_; }
  // Stages the removal of the rows. A commit whose fsync failed may still be on the disk.
  void StageUndo();
  // Releases the reservations. If `committed`, makes the messages deliverable.
  void Finish(bool committed) SUBGATE_ENGINE_LOCKED;
  void RunCallbacks(const absl::Status& status);

 private:
  using RangeLists = absl::InlinedVector<const durable::IndexRanges*, 2>;

  // A durable that stores messages of this commit.
  struct Recipient {
    Durable* durable;  // The publishes' plans keep it alive.
    bool has_retention;
    CountsRow old_counts;
    CountsRow added_counts = {};
    RangeLists range_lists = {};  // Its messages in the block that is being staged.
  };
  struct RowRef {
    uint32_t recipient_index;
    uint32_t ranges_index;
  };
  struct StagedBlock {
    uint64_t number;
    std::vector<MessageMetadata> messages;
    std::string encoded = {};
    std::vector<durable::IndexRanges> distinct_ranges = {};
    std::vector<RowRef> rows = {};
  };

  void AddRecipients(const durable::DurableSet& set) SUBGATE_ENGINE_LOCKED;
  void StageBlock(NewBlock new_block);
  BacklogRow MakeRow(const StagedBlock& block, uint32_t ranges_index) const;
  void AppendToWindows(StagedBlock& block) SUBGATE_ENGINE_LOCKED;

  EmbeddedStorage& storage_;
  durable::ClockSnapshot now_;
  std::vector<PendingPublish> publishes_;
  std::vector<std::vector<uint64_t>> sequences_;  // Of the messages of each publish.
  std::vector<Recipient> recipients_;
  absl::flat_hash_map<const Durable*, uint32_t> recipient_indexes_;
  // The members of each set, except deleted durables.
  absl::flat_hash_map<const durable::DurableSet*, std::vector<uint32_t>> recipient_indexes_by_set_;
  std::vector<StagedBlock> blocks_;
  uint64_t old_deduplication_log_end_ = 0;
  int64_t stored_bytes_ = 0;
};

}  // namespace subgate::embedded
