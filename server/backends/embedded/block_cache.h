// The parsed blocks that are about to be delivered. All durables share one cache, so its memory
// does not grow with their number.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <utility>

#include "server/backends/embedded/block.h"
#include "server/util/lru_cache.h"

namespace subgate::embedded {

// Not thread-safe. Compacting a block removes only unreferenced messages, so it does not invalidate
// a cached copy.
class BlockCache {
 public:
  explicit BlockCache(size_t capacity_bytes) : blocks_(capacity_bytes) {}

  // Returns null if the block is not cached.
  std::shared_ptr<const Block> Find(uint64_t block_number) {
    const std::shared_ptr<const Block>* block = blocks_.Find(block_number);
    return block == nullptr ? nullptr : *block;
  }

  void Insert(uint64_t block_number, std::shared_ptr<const Block> block) {
    const size_t size_bytes = block->memory_bytes();
    blocks_.Insert(block_number, std::move(block), size_bytes);
  }

  void Erase(uint64_t block_number) { blocks_.Erase(block_number); }

 private:
  LruCache<uint64_t, std::shared_ptr<const Block>> blocks_;
};

}  // namespace subgate::embedded
