// Packs the messages of one commit into blocks. It splits large batches and joins small ones.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "server/backends/embedded/block.h"
#include "server/backends/embedded/rows.h"
#include "server/broker/batch.h"
#include "server/durable/subject_index.h"

namespace subgate::embedded {

struct NewBlock {
  uint64_t number = 0;
  BlockWriter writer = {};
  std::vector<MessageMetadata> messages = {};
  // The indexes of the messages that each set of durables stores.
  absl::flat_hash_map<const durable::DurableSet*, durable::IndexRanges> ranges_by_set = {};
};

class BlockBuilder {
 public:
  explicit BlockBuilder(uint64_t next_sequence) : next_sequence_(next_sequence) {}

  // Adds the messages of `batch` that are in `matches`. Returns the sequence of each message, or 0
  // if it was not added. `remaining_bytes` estimates the size of this and all later batches.
  std::vector<uint64_t> AddBatch(const Batch& batch,
                                 std::span<const durable::SubjectMatch* const> matches,
                                 size_t remaining_bytes);

  uint64_t next_sequence() const { return next_sequence_; }
  std::vector<NewBlock> TakeBlocks() && { return std::move(blocks_); }

 private:
  void AddMessage(const Batch& batch, size_t index, size_t remaining_bytes);
  void StartBlock(size_t message_bytes, size_t remaining_bytes);
  void AssignSequences(const durable::DurableSet& set, uint64_t begin, uint64_t end);

  uint64_t next_sequence_;
  std::vector<NewBlock> blocks_;
};

}  // namespace subgate::embedded
