// Isolates the messages that make a receiver reject a whole batch.
#pragma once

#include <cstddef>
#include <vector>

#include "server/util/check.h"

namespace subgate::bridges {

// Yields the index ranges of a batch that the caller must send, in message order. After sending
// current(), call Split() if it was rejected and has several messages, and otherwise Advance().
class BatchBisector {
 public:
  struct Range {
    size_t size() const { return end - begin; }

    size_t begin;
    size_t end;
  };

  // Makes the whole of a new batch the current range.
  void Start(size_t message_count) { ranges_.assign(1, {0, message_count}); }
  bool done() const { return ranges_.empty(); }
  Range current() const { return ranges_.back(); }

  void Advance() { ranges_.pop_back(); }

  // Replaces the current range with its two halves.
  void Split() {
    const Range range = current();
    SUBGATE_CHECK(range.size() > 1);
    const size_t middle = range.begin + range.size() / 2;
    ranges_.back().begin = middle;
    ranges_.push_back({range.begin, middle});
  }

 private:
  std::vector<Range> ranges_;  // A stack, with the lowest indexes on top.
};

}  // namespace subgate::bridges
