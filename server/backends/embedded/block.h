// A block: messages with consecutive sequences, stored as one row that all durables share.
//
//   block   = message..., 0, list of the ids of the durables that may reference the messages
//   message = 1 + the number of skipped indexes, the encoded Message as a string
//
// Indexes are skipped where compaction has removed unreferenced messages.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "server/durable/records.h"

namespace subgate::embedded {

using durable::kMaxBlockMessages;
// The limit of the total message size in a block that has more than one message.
constexpr size_t kMaxBlockBytes = size_t{64} << 10;

class BlockWriter {
 public:
  void Reserve(size_t bytes) { encoded_.reserve(bytes); }
  // `index` must be greater than in the previous call, and less than kMaxBlockMessages.
  void Add(uint32_t index, std::string_view message);
  int64_t message_bytes() const { return message_bytes_; }
  // Returns the encoded block.
  std::string Finish(const std::vector<uint32_t>& durable_ids) &&;

 private:
  std::string encoded_;
  uint32_t next_index_ = 0;
  int64_t message_bytes_ = 0;
};

// Immutable.
class Block : public durable::MessageBlock {
 public:
  // Returns null if `encoded` is malformed.
  static std::shared_ptr<const Block> Parse(std::string encoded);

  const std::vector<uint32_t>& durables() const { return durables_; }
  size_t memory_bytes() const {
    return sizeof(Block) + encoded_.capacity() + messages_.capacity() * sizeof(std::string_view) +
           durables_.capacity() * sizeof(uint32_t);
  }

 private:
  std::string encoded_;
  std::vector<uint32_t> durables_;
};

}  // namespace subgate::embedded
