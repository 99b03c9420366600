// The size limits of a single call.
#pragma once

#include <cstddef>

namespace subgate {

struct Limits {
  // Covers all fields of a message except subject and reply_to.
  size_t max_message_bytes = size_t{1} << 20;
  size_t max_batch_bytes = size_t{4} << 20;
  size_t max_batch_messages = 10'000;
  size_t max_patterns = 1'000;            // In one subscription.
  size_t max_pending_requests = 100'000;  // Of one requester.
};

// The limit of a message's id, key and content type.
constexpr size_t kMaxAttributeBytes = 1024;

}  // namespace subgate
