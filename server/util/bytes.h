// Reference-counted immutable bytes, which are charged to the memory budget while they exist.
#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <string_view>
#include <utility>

#include "server/util/check.h"

namespace subgate {

// Counts the memory of all Bytes that were allocated with it, and must outlive them. It rejects no
// allocation: its users check exceeded() and shed load. Thread-safe.
class MemoryBudget {
 public:
  explicit MemoryBudget(size_t limit) : limit_(limit) {}

  size_t limit() const { return limit_; }
  size_t used() const { return used_.load(std::memory_order_relaxed); }
  bool exceeded() const { return used() > limit_; }

  void Charge(size_t bytes) { used_.fetch_add(bytes, std::memory_order_relaxed); }
  void Refund(size_t bytes) {
    SUBGATE_DCHECK(used() >= bytes);
    used_.fetch_sub(bytes, std::memory_order_relaxed);
  }

 private:
  const size_t limit_;
  std::atomic<size_t> used_ = 0;
};

// A view that shares ownership of the block that it points into. Copies may be on any thread.
class Bytes {
 public:
  Bytes() = default;
  // The contents are uninitialized. Write them through mutable_data() before sharing the result.
  static Bytes Allocate(size_t size, MemoryBudget& budget);
  static Bytes Copy(std::string_view bytes, MemoryBudget& budget);

  Bytes(const Bytes& other) : block_(other.block_), view_(other.view_) {
    if (block_ != nullptr) block_->references.fetch_add(1, std::memory_order_relaxed);
  }
  Bytes(Bytes&& other) noexcept
      : block_(std::exchange(other.block_, nullptr)), view_(std::exchange(other.view_, {})) {}
  Bytes& operator=(Bytes other) noexcept {
    std::swap(block_, other.block_);
    std::swap(view_, other.view_);
    return *this;
  }
  ~Bytes() {
    if (block_ != nullptr) Unref(block_);
  }

  std::string_view view() const { return view_; }
  const char* data() const { return view_.data(); }
  char* mutable_data() { return const_cast<char*>(view_.data()); }
  size_t size() const { return view_.size(); }
  bool empty() const { return view_.empty(); }
  // The memory that this view keeps alive.
  size_t block_size() const { return block_ == nullptr ? 0 : block_->size; }

  Bytes Slice(size_t offset, size_t size) const {
    Bytes slice = *this;
    slice.view_ = view_.substr(offset, size);
    return slice;
  }
  void RemovePrefix(size_t size) { view_.remove_prefix(size); }
  void Truncate(size_t size) { view_ = view_.substr(0, size); }

  // For C interfaces: transfers this reference to the caller, which must pass the result to
  // Unref().
  void* Release() && { return std::exchange(block_, nullptr); }
  static void Unref(void* handle);

 private:
  struct Block {
    std::atomic<size_t> references;
    size_t size;  // Includes this header, which the bytes follow.
    MemoryBudget* budget;
  };

  Block* block_ = nullptr;
  std::string_view view_;
};

}  // namespace subgate
