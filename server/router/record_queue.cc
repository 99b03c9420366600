#include "server/router/record_queue.h"

#include "wire/fields.h"

namespace subgate::router {

void RecordQueue::Push(Chunk chunk) {
  record_bytes_ += chunk.records.size();
  chunks_.push_back(std::move(chunk));
  UpdateCharge();
}

Chunk RecordQueue::Pop(size_t max_bytes) {
  Chunk& first = chunks_.front();
  if (first.records.size() <= max_bytes || first.count == 1) {
    Chunk whole = std::move(first);
    chunks_.pop_front();
    record_bytes_ -= whole.records.size();
    UpdateCharge();
    return whole;
  }
  Chunk part = first;
  part.count = 0;
  size_t size = 0;
  wire::FieldReader reader(first.records.view());
  for (wire::Field record; reader.Next(record); ++part.count) {
    const auto end = static_cast<size_t>(reader.position() - first.records.data());
    if (end > max_bytes && part.count > 0) break;
    size = end;
  }
  part.records.Truncate(size);
  first.records.RemovePrefix(size);
  first.count -= part.count;
  record_bytes_ -= size;
  return part;
}

// Bytes already charges the records to the budget. The chunks' overhead is charged in steps, so
// that a fan-out does not write to the shared counter once per subscriber.
void RecordQueue::UpdateCharge() {
  constexpr size_t kStep = 64;
  const size_t charge = chunks_.size() / kStep * kStep * sizeof(Chunk);
  if (charge > charged_) budget_.Charge(charge - charged_);
  if (charge < charged_) budget_.Refund(charged_ - charge);
  charged_ = charge;
}

}  // namespace subgate::router
