#include "server/durable/delivery_builder.h"

#include <algorithm>
#include <span>

#include "absl/strings/str_cat.h"
#include "wire/message.h"
#include "wire/subject.h"

namespace subgate::durable {
namespace {

std::string EncodePublishTimeField(absl::Time time) {
  char field[wire::kMaxDurationFieldSize];
  return {field, wire::WriteDurationField(field, wire::kPublishTime, time - absl::UnixEpoch())};
}

size_t GetSequenceAndAttemptSize(uint64_t sequence, uint32_t attempt) {
  return wire::VarintFieldSize(sequence) + wire::VarintFieldSize(attempt);
}

char* WriteSequenceAndAttempt(char* output, uint64_t sequence, uint32_t attempt) {
  output = wire::WriteVarintField(output, wire::kSequence, sequence);
  return wire::WriteVarintField(output, wire::kDeliveryAttempt, attempt);
}

}  // namespace

Bytes DeliveryBuilder::Encode(MemoryBudget& budget) const {
  Bytes records = Bytes::Allocate(max_encoded_bytes_, budget);
  char* output = records.mutable_data();
  std::span<const Message> remaining = messages_;
  for (const Run& run : runs_) {
    const std::string publish_time_field = EncodePublishTimeField(run.publish_time);
    for (const auto& [id, attempt] : remaining.first(run.message_count)) {
      const std::string_view message = run.block->message(id.index);
      const uint64_t sequence = id.position().sequence();
      const size_t record_size = message.size() + wire::BytesFieldSize(AckId::kSize) +
                                 GetSequenceAndAttemptSize(sequence, attempt) +
                                 publish_time_field.size();
      output = wire::WriteBytesPrefix(output, wire::kRecordField, record_size);
      output = wire::WriteRaw(output, message);
      output = wire::WriteBytesPrefix(output, wire::kAckId, AckId::kSize);
      output = id.Write(output);
      output = WriteSequenceAndAttempt(output, sequence, attempt);
      output = wire::WriteRaw(output, publish_time_field);
    }
    remaining = remaining.subspan(run.message_count);
  }
  records.Truncate(output - records.data());
  return records;
}

std::string AppendGatewayFields(std::string_view message, uint64_t sequence, uint32_t attempt,
                                absl::Time publish_time) {
  std::string fields(GetSequenceAndAttemptSize(sequence, attempt), 0);
  WriteSequenceAndAttempt(fields.data(), sequence, attempt);
  return std::string(message) + fields + EncodePublishTimeField(publish_time);
}

Batch MakeDeadLetterEvent(std::string_view durable_name, std::string_view message,
                          const PendingDeadLetter& dead_letter, MemoryBudget& budget) {
  wire::MessageView view;
  wire::MessageParser::Parse(message, view);
  if (view.subject().starts_with(wire::kEventsToken)) return {};
  // The name must become one literal token of the subject.
  std::string token(durable_name == "*" || durable_name == ">" ? "_" : durable_name);
  std::ranges::replace(token, '.', '_');
  const std::string subject = std::string(wire::kEventsToken) + ".dead_letter." + token;
  const std::string sequence = absl::StrCat(dead_letter.sequence);
  const std::string attempts = absl::StrCat(dead_letter.row.message.failures);
  std::vector<wire::Header> headers = {{"Subgate-Durable", durable_name},
                                       {"Subgate-Subject", view.subject()},
                                       {"Subgate-Sequence", sequence},
                                       {"Subgate-Attempts", attempts}};
  if (!view.id().empty()) headers.emplace_back("Subgate-Id", view.id());
  return Batch::FromEvent({.subject = subject, .data = dead_letter.row.reason, .headers = headers},
                          budget);
}

}  // namespace subgate::durable
