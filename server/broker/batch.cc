#include "server/broker/batch.h"

#include <algorithm>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "server/broker/batch_builder.h"
#include "wire/error.h"
#include "wire/text.h"

namespace subgate {
namespace {

constexpr uint8_t kRecordTag = wire::BytesTag(wire::kRecordField);

// The slow path, for a request whose bytes cannot be forwarded unchanged or that has an error.
absl::StatusOr<Batch> RebuildBatch(std::string_view request, size_t count, const Limits& limits,
                                   MemoryBudget& budget) {
  BatchBuilder builder(request.size(), limits, budget);
  wire::FieldReader reader(request);
  for (wire::Field field; reader.Next(field);) {
    if (field.tag != kRecordTag) continue;
    const absl::Status status = builder.Add(field.bytes);
    if (status.ok()) continue;
    return count == 1 ? status
                      : wire::WithPrefix(absl::StrCat("message ", builder.size(), ": "), status);
  }
  return std::move(builder).Finish();
}

}  // namespace

Batch::Batch(Bytes records, std::vector<Entry> entries)
    : records_(std::move(records)), entries_(std::move(entries)) {}

absl::StatusOr<Batch> Batch::Scan(Bytes request, const Limits& limits, MemoryBudget& budget,
                                  std::string& other_fields) {
  MessageScanner scanner(limits);
  std::vector<Entry> entries;
  size_t count = 0;
  size_t used_bytes = 0;  // While `in_place`, the records are the request's first `used` bytes.
  bool in_place = true;
  wire::FieldReader reader(request.view());
  const char* start = reader.position();
  for (wire::Field field; reader.Next(field); start = reader.position()) {
    const auto size = static_cast<size_t>(reader.position() - start);
    if (field.tag != kRecordTag) {
      other_fields.append(start, size);
      continue;
    }
    if (count++ == 0) entries.reserve(std::min(request.size() / size, limits.max_batch_messages));
    MessageScanner::MessageInfo info{};
    in_place = in_place && start == request.data() + used_bytes &&
               count <= limits.max_batch_messages &&
               size == wire::BytesFieldSize(field.bytes.size()) &&
               scanner.Scan(field.bytes, info) == MessageScanner::ScanResult::kValid;
    if (in_place) entries.push_back(MakeEntry(used_bytes, size, field.bytes, info));
    used_bytes += size;
  }
  if (!reader.done()) {
    other_fields.clear();
    return wire::Error(wire::Reason::kMalformedRequest, "the request is not valid protobuf");
  }
  if (absl::Status status = CheckBatchSize(used_bytes, count, limits); !status.ok()) return status;
  if (!in_place) return RebuildBatch(request.view(), count, limits, budget);
  request.Truncate(used_bytes);
  return Batch(std::move(request), std::move(entries));
}

absl::StatusOr<Batch> Batch::FromMessages(std::span<const wire::OutgoingMessage> messages,
                                          const Limits& limits, MemoryBudget& budget) {
  std::string records;
  for (const wire::OutgoingMessage& message : messages) wire::AppendRecord(message, records);
  std::string other_fields;
  return Scan(Bytes::Copy(records, budget), limits, budget, other_fields);
}

Batch Batch::FromValidatedRecords(Bytes records) {
  std::vector<Entry> entries;
  std::string_view last_subject;
  size_t offset = 0;
  wire::ForEachRecord(records.view(), [&](const wire::MessageView& view) {
    const size_t size = wire::BytesFieldSize(view.encoded().size());
    entries.push_back(MakeEntry(offset, size, view.encoded(),
                                {.subject = view.subject(),
                                 .same_subject = view.subject() == last_subject,
                                 .has_id = view.has(wire::kId),
                                 .has_key = view.has(wire::kKey),
                                 .has_reply_to = !view.reply_to().empty(),
                                 .has_error = view.has(wire::kError)}));
    last_subject = view.subject();
    offset += size;
  });
  return {std::move(records), std::move(entries)};
}

Batch Batch::FromEvent(const wire::OutgoingMessage& message, MemoryBudget& budget) {
  std::string record;
  wire::AppendRecord(message, record);
  return FromValidatedRecords(Bytes::Copy(record, budget));
}

Batch Batch::WithHeaders(std::span<const wire::Header> headers, MemoryBudget& budget) const {
  const wire::OutgoingMessage only_headers = {.headers = headers};
  std::string added(wire::EncodedSize(only_headers), '\0');
  wire::Encode(added.data(), only_headers);
  const auto is_first = [&](const wire::Header& header) {
    return absl::EqualsIgnoreCase(wire::ToAbsl(header.first), wire::ToAbsl(headers.front().first));
  };
  Bytes records = Bytes::Allocate(records_.size() + size() * (added.size() + 1), budget);
  char* at = records.mutable_data();
  for (size_t i = 0; i < size(); ++i) {
    const size_t extra = std::ranges::any_of(GetView(i).headers(), is_first) ? 0 : added.size();
    at = wire::WriteBytesPrefix(at, wire::kRecordField, message(i).size() + extra);
    at = wire::WriteRaw(wire::WriteRaw(at, message(i)), {added.data(), extra});
  }
  records.Truncate(static_cast<size_t>(at - records.data()));
  return FromValidatedRecords(std::move(records));
}

Batch Batch::Filter(absl::FunctionRef<bool(size_t)> keep, MemoryBudget& budget) const {
  std::vector<size_t> kept;
  size_t total = 0;
  for (size_t i = 0; i < size(); ++i) {
    if (!keep(i)) continue;
    kept.push_back(i);
    total += entries_[i].size;
  }
  Batch copy(Bytes::Allocate(total, budget), {});
  copy.entries_.reserve(kept.size());
  uint32_t offset = 0;
  for (const size_t i : kept) {
    Entry entry = entries_[i];
    wire::WriteRaw(copy.records_.mutable_data() + offset, record(i));
    entry.subject_offset = entry.subject_offset - entry.offset + offset;
    entry.offset = offset;
    entry.same_subject = !copy.empty() && copy.subject(copy.size() - 1) == subject(i);
    copy.entries_.push_back(entry);
    offset += entry.size;
  }
  return copy;
}

}  // namespace subgate
