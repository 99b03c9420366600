// Builds a Batch from separately encoded messages, copying each once.
#pragma once

#include <string_view>
#include <vector>

#include "absl/status/status.h"
#include "server/broker/batch.h"
#include "server/broker/message_scanner.h"
#include "wire/subject.h"

namespace subgate {

class BatchBuilder {
 public:
  // `capacity` is the initial size of the buffer, which grows if necessary.
  BatchBuilder(size_t capacity, const Limits& limits, MemoryBudget& budget);

  // Validates an encoded Message, which must outlive the builder, and adds it if it is valid.
  absl::Status Add(std::string_view message);
  size_t size() const { return entries_.size(); }

  Batch Finish() &&;

 private:
  void Append(std::string_view message, const MessageScanner::MessageInfo& info);

  const Limits& limits_;
  MemoryBudget& budget_;
  MessageScanner scanner_;
  Bytes records_;
  size_t used_bytes_ = 0;
  std::vector<Batch::Entry> entries_;
};

// Returns the index entry of a valid message whose record of `size` bytes starts at `offset`.
inline Batch::Entry MakeEntry(size_t offset, size_t size, std::string_view message,
                              const MessageScanner::MessageInfo& info) {
  const size_t prefix_size = size - message.size();
  const auto subject_offset = static_cast<size_t>(info.subject.data() - message.data());
  return {.offset = static_cast<uint32_t>(offset),
          .size = static_cast<uint32_t>(size),
          .subject_offset = static_cast<uint32_t>(offset + prefix_size + subject_offset),
          .subject_size = static_cast<uint16_t>(info.subject.size()),
          .prefix_size = static_cast<uint8_t>(prefix_size),
          .same_subject = info.same_subject,
          .has_id = info.has_id,
          .has_key = info.has_key,
          .has_reply_to = info.has_reply_to,
          .has_error = info.has_error,
          .is_reply = wire::IsInbox(info.subject)};
}

// Returns BATCH_TOO_LARGE if `bytes` or `messages` exceeds its limit.
absl::Status CheckBatchSize(size_t bytes, size_t messages, const Limits& limits);

}  // namespace subgate
