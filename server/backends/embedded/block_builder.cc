#include "server/backends/embedded/block_builder.h"

#include <zlib.h>

#include <algorithm>
#include <string_view>

namespace subgate::embedded {
namespace {

// The hash is part of the stored format. Keys that collide are only serialized with each other.
uint32_t ComputeKeyHash(std::string_view key) {
  if (key.empty()) return 0;
  const uLong hash = crc32_z(0, reinterpret_cast<const Bytef*>(key.data()), key.size());
  return std::max<uint32_t>(1, hash);
}

}  // namespace

std::vector<uint64_t> BlockBuilder::AddBatch(const Batch& batch,
                                             std::span<const durable::SubjectMatch* const> matches,
                                             size_t remaining_bytes) {
  constexpr uint64_t kMatched = 1;
  std::vector<uint64_t> sequences(batch.size());
  for (const durable::SubjectMatch* match : matches) {
    for (const durable::IndexRange range : match->ranges) {
      std::fill(sequences.begin() + range.begin, sequences.begin() + range.end, kMatched);
    }
  }
  for (size_t i = 0; i < batch.size(); ++i) {
    if (sequences[i] != kMatched) continue;
    AddMessage(batch, i, remaining_bytes - batch.entry(i).offset);
    sequences[i] = next_sequence_;
    ++next_sequence_;
  }
  for (const durable::SubjectMatch* match : matches) {
    for (const durable::IndexRange range : match->ranges) {
      AssignSequences(*match->set, sequences[range.begin], sequences[range.end - 1] + 1);
    }
  }
  return sequences;
}

void BlockBuilder::AddMessage(const Batch& batch, size_t index, size_t remaining_bytes) {
  const std::string_view message = batch.message(index);
  if (blocks_.empty() || blocks_.back().messages.size() == kMaxBlockMessages ||
      blocks_.back().writer.message_bytes() + message.size() > kMaxBlockBytes) {
    StartBlock(message.size(), remaining_bytes);
  }
  NewBlock& block = blocks_.back();
  const auto index_in_block = static_cast<uint32_t>(block.messages.size());
  block.writer.Add(index_in_block, message);
  block.messages.push_back(
      {.index = index_in_block,
       .size = static_cast<uint32_t>(message.size()),
       .key_hash = batch.entry(index).has_key ? ComputeKeyHash(batch.GetView(index).key()) : 0});
}

// Reserves memory on the assumption that all messages have the size of the first.
void BlockBuilder::StartBlock(size_t message_bytes, size_t remaining_bytes) {
  constexpr size_t kMessageOverheadBytes = 4;
  constexpr size_t kDurableListBytes = 64;
  const size_t block_bytes = std::max(message_bytes, std::min(remaining_bytes, kMaxBlockBytes));
  const size_t message_count = std::min(block_bytes / message_bytes, kMaxBlockMessages);
  NewBlock& block = blocks_.emplace_back(NewBlock{.number = next_sequence_});
  block.writer.Reserve(message_count * (message_bytes + kMessageOverheadBytes) + kDurableListBytes);
  block.messages.reserve(message_count);
}

// Records that `set` stores the sequences in [begin, end).
void BlockBuilder::AssignSequences(const durable::DurableSet& set, uint64_t begin, uint64_t end) {
  auto block = std::ranges::upper_bound(blocks_, begin, {}, &NewBlock::number) - 1;
  for (; begin < end; ++block) {
    const uint64_t end_in_block = std::min(end, block->number + block->messages.size());
    durable::AppendRange(block->ranges_by_set[&set],
                         {static_cast<uint32_t>(begin - block->number),
                          static_cast<uint32_t>(end_in_block - block->number)});
    begin = end_in_block;
  }
}

}  // namespace subgate::embedded
