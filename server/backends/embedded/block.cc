#include "server/backends/embedded/block.h"

#include <utility>

#include "server/backends/embedded/coding.h"
#include "server/util/check.h"

namespace subgate::embedded {

void BlockWriter::Add(uint32_t index, std::string_view message) {
  SUBGATE_DCHECK(index >= next_index_ && index < kMaxBlockMessages);
  Encoder encoder(encoded_);
  encoder(1 + index - next_index_, message);
  next_index_ = index + 1;
  message_bytes_ += static_cast<int64_t>(message.size());
}

std::string BlockWriter::Finish(const std::vector<uint32_t>& durable_ids) && {
  Encoder encoder(encoded_);
  encoder(0, durable_ids);
  return std::move(encoded_);
}

std::shared_ptr<const Block> Block::Parse(std::string encoded) {
  auto block = std::make_shared<Block>();
  block->encoded_ = std::move(encoded);
  Decoder decoder(block->encoded_);
  while (const uint64_t index_delta = decoder.ReadNumber()) {
    if (index_delta > kMaxBlockMessages - block->messages_.size()) return nullptr;
    block->messages_.resize(block->messages_.size() + index_delta);
    decoder(block->messages_.back());
  }
  decoder(block->durables_);
  return decoder.succeeded() ? block : nullptr;
}

}  // namespace subgate::embedded
