// A FIFO queue of encoded messages, in chunks that subscribers share.
#pragma once

#include <cstddef>
#include <deque>

#include "absl/time/time.h"
#include "server/util/bytes.h"

namespace subgate::router {

// A run of whole records from one batch. SubscriberRegistry share its bytes.
struct Chunk {
  Bytes records;
  uint32_t count = 0;
  absl::Time queued_at;
  // For requests: the wall-clock time at which the first of them expires.
  absl::Time expires = absl::InfiniteFuture();
};

// Not thread-safe.
class RecordQueue {
 public:
  explicit RecordQueue(MemoryBudget& budget) : budget_(budget) {}
  ~RecordQueue() { budget_.Refund(charged_); }
  RecordQueue(const RecordQueue&) = delete;
  RecordQueue& operator=(const RecordQueue&) = delete;

  bool empty() const { return chunks_.empty(); }
  // The size of the records plus the chunks' overhead, which doubles it for single small messages.
  size_t bytes() const { return record_bytes_ + chunks_.size() * sizeof(Chunk); }
  const Chunk& front() const { return chunks_.front(); }

  void Push(Chunk chunk);
  // Removes the front chunk. If it exceeds `max_bytes`, removes only the records that fit, but at
  // least one. The queue must not be empty.
  Chunk Pop(size_t max_bytes = SIZE_MAX);

 private:
  void UpdateCharge();

  MemoryBudget& budget_;
  std::deque<Chunk> chunks_;
  size_t record_bytes_ = 0;
  size_t charged_ = 0;
};

}  // namespace subgate::router
