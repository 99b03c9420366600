#include "server/broker/batch_builder.h"

#include "absl/strings/str_cat.h"
#include "wire/error.h"

namespace subgate {

using ScanResult = MessageScanner::ScanResult;

BatchBuilder::BatchBuilder(size_t capacity, const Limits& limits, MemoryBudget& budget)
    : limits_(limits),
      budget_(budget),
      scanner_(limits),
      records_(Bytes::Allocate(capacity, budget)) {}

absl::Status BatchBuilder::Add(std::string_view message) {
  MessageScanner::MessageInfo info{};
  const ScanResult result = scanner_.Scan(message, info);
  if (result == ScanResult::kInvalid) return scanner_.error();
  if (result == ScanResult::kValid) {
    Append(message, info);
    return absl::OkStatus();
  }

  const absl::StatusOr<std::string> normalized = MessageScanner::Normalize(message);
  if (!normalized.ok()) return normalized.status();
  // `scanner_` would keep a view of `normalized`, which is destroyed on return.
  MessageScanner scanner(limits_);
  if (scanner.Scan(*normalized, info) != ScanResult::kValid) {
    return scanner.error().ok() ? absl::InternalError("a message has no normal form")
                                : scanner.error();
  }
  Append(*normalized, info);
  scanner_.ClearLastSubject();
  return absl::OkStatus();
}

void BatchBuilder::Append(std::string_view message, const MessageScanner::MessageInfo& info) {
  const size_t size = wire::BytesFieldSize(message.size());
  if (used_bytes_ + size > records_.size()) {
    Bytes larger = Bytes::Allocate(2 * used_bytes_ + size, budget_);
    records_.view().copy(larger.mutable_data(), used_bytes_);
    records_ = std::move(larger);
  }
  wire::WriteBytesField(records_.mutable_data() + used_bytes_, wire::kRecordField, message);
  entries_.push_back(MakeEntry(used_bytes_, size, message, info));
  used_bytes_ += size;
}

Batch BatchBuilder::Finish() && {
  records_.Truncate(used_bytes_);
  return {std::move(records_), std::move(entries_)};
}

absl::Status CheckBatchSize(size_t bytes, size_t messages, const Limits& limits) {
  if (messages > limits.max_batch_messages) {
    return wire::Error(wire::Reason::kBatchTooLarge,
                       absl::StrCat("the batch has ", messages, " messages and the limit is ",
                                    limits.max_batch_messages, "; send smaller batches"));
  }
  // A single message is checked against the message size limit, whose error is more specific.
  if (bytes > limits.max_batch_bytes && messages > 1) {
    return wire::Error(wire::Reason::kBatchTooLarge,
                       absl::StrCat("the batch has ", bytes, " bytes and the limit is ",
                                    limits.max_batch_bytes, "; send smaller batches"));
  }
  return absl::OkStatus();
}

}  // namespace subgate
