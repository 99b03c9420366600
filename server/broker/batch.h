// Validated messages, in the encoding in which subscribers receive them.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "server/broker/limits.h"
#include "server/util/bytes.h"
#include "wire/message.h"

namespace subgate {

// A sequence of records (each an encoded Message as field 1 of a request or response) and their
// index. Each message is valid for the generated parser and has no unknown or gateway-only fields,
// so the gateway can set fields by appending them.
class Batch {
 public:
  struct Entry {
    uint32_t offset;          // Of the record, in bytes().
    uint32_t size;            // Of the record.
    uint32_t subject_offset;  // In bytes().
    uint16_t subject_size;
    uint8_t prefix_size;  // The record's tag and length.
    // Whether the subject equals that of the previous entry, so that one match serves both.
    bool same_subject : 1;
    bool has_id : 1;
    bool has_key : 1;
    bool has_reply_to : 1;
    bool has_error : 1;
    bool is_reply : 1;  // To an _INBOX subject.
  };

  Batch() = default;
  // `records` must be valid, and `entries` their index.
  Batch(Bytes records, std::vector<Entry> entries);

  // Validates the messages in field 1 of a client's request, without copying `request` if possible.
  // An error names the first invalid message. The request's other fields are appended to
  // `other_fields`, except after MALFORMED_REQUEST for the request as a whole.
  static absl::StatusOr<Batch> Scan(Bytes request, const Limits& limits, MemoryBudget& budget,
                                    std::string& other_fields);
  // Encodes and validates `messages`.
  static absl::StatusOr<Batch> FromMessages(std::span<const wire::OutgoingMessage> messages,
                                            const Limits& limits, MemoryBudget& budget);
  // Indexes records that come from an earlier batch.
  static Batch FromValidatedRecords(Bytes records);
  // Encodes one of the gateway's own events, whose subject is under $SUBGATE, without validation.
  static Batch FromEvent(const wire::OutgoingMessage& message, MemoryBudget& budget);

  // Returns a copy with only the messages whose index `keep` accepts.
  Batch Filter(absl::FunctionRef<bool(size_t)> keep, MemoryBudget& budget) const;

  // Returns a copy that adds `headers` to each message that lacks the first of them, in any letter
  // case. The headers must be UTF-8, and do not count against the size limit.
  Batch WithHeaders(std::span<const wire::Header> headers, MemoryBudget& budget) const;

  size_t size() const { return entries_.size(); }
  bool empty() const { return entries_.empty(); }
  // The concatenated records.
  const Bytes& bytes() const { return records_; }
  const Entry& entry(size_t index) const { return entries_[index]; }

  std::string_view record(size_t index) const {
    return {records_.data() + entries_[index].offset, entries_[index].size};
  }
  // The encoded Message.
  std::string_view message(size_t index) const {
    return record(index).substr(entries_[index].prefix_size);
  }
  std::string_view subject(size_t index) const {
    return {records_.data() + entries_[index].subject_offset, entries_[index].subject_size};
  }
  wire::MessageView GetView(size_t index) const {
    wire::MessageView view;
    wire::MessageParser::Parse(message(index), view);
    return view;
  }
  // Returns the index after the run of equal subjects that starts at `begin`.
  size_t FindRunEnd(size_t begin) const {
    size_t end = begin + 1;
    while (end < entries_.size() && entries_[end].same_subject) ++end;
    return end;
  }

 private:
  Bytes records_;
  std::vector<Entry> entries_;
};

}  // namespace subgate
