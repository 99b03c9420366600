#include "server/util/bytes.h"

#include <new>

namespace subgate {

Bytes Bytes::Allocate(size_t size, MemoryBudget& budget) {
  const size_t total = sizeof(Block) + size;
  void* const memory = ::operator new(total);
  budget.Charge(total);
  Bytes bytes;
  bytes.block_ = new (memory) Block{.references = 1, .size = total, .budget = &budget};
  bytes.view_ = {static_cast<char*>(memory) + sizeof(Block), size};
  return bytes;
}

Bytes Bytes::Copy(std::string_view bytes, MemoryBudget& budget) {
  Bytes copy = Allocate(bytes.size(), budget);
  bytes.copy(copy.mutable_data(), bytes.size());
  return copy;
}

void Bytes::Unref(void* handle) {
  auto* const block = static_cast<Block*>(handle);
  if (block->references.fetch_sub(1, std::memory_order_acq_rel) != 1) return;
  block->budget->Refund(block->size);
  ::operator delete(block);
}

}  // namespace subgate
