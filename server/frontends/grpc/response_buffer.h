// The unwritten output of a bidirectional stream.
#pragma once

#include <cstddef>
#include <deque>
#include <string>

#include "server/util/bytes.h"

namespace subgate {

// Packs encoded items into responses whose field 1 is the repeated item, and charges a backlog to
// the memory budget. Not thread-safe.
class ResponseBuffer {
 public:
  // Only a response with a single item can be larger, so default stubs can read all responses.
  static constexpr size_t kMaxResponseBytes = size_t{256} << 10;

  explicit ResponseBuffer(MemoryBudget& budget) : budget_(budget) {}
  ~ResponseBuffer() { budget_.Refund(charged_bytes_); }
  ResponseBuffer(const ResponseBuffer&) = delete;
  ResponseBuffer& operator=(const ResponseBuffer&) = delete;

  bool empty() const { return responses_.empty(); }
  size_t size_bytes() const { return size_bytes_; }

  // Appends an item of `size` bytes, and returns the address at which the caller must write them.
  char* AppendItem(size_t size);
  // Removes and returns the oldest response. The buffer must not be empty.
  std::string PopResponse();

 private:
  MemoryBudget& budget_;
  std::deque<std::string> responses_;
  size_t size_bytes_ = 0;
  size_t charged_bytes_ = 0;       // At most kMaxResponseBytes less than `size_bytes_`.
  size_t last_response_size_ = 0;  // Predicts the size of the next response.
};

}  // namespace subgate
