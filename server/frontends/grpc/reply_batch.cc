#include "server/frontends/grpc/reply_batch.h"

#include <utility>

#include "absl/strings/str_cat.h"
#include "server/broker/batch_builder.h"
#include "wire/error.h"
#include "wire/fields.h"
#include "wire/subject.h"

namespace subgate {
namespace {

bool HasReplyOrEmptySubject(std::string_view message) {
  std::string_view subject;
  wire::FieldReader reader(message);
  for (wire::Field field; reader.Next(field);) {
    if (field.tag == wire::BytesTag(wire::kSubject)) subject = field.bytes;
  }
  return reader.done() && (subject.empty() || wire::IsInbox(subject));
}

}  // namespace

std::optional<PartialReplyBatch> ExtractValidReplies(std::string_view request,
                                                     const Environment& environment) {
  BatchBuilder builder(/*capacity=*/0, environment.limits, environment.memory);
  RejectedReplies rejected;
  wire::FieldReader reader(request);
  for (wire::Field field; reader.Next(field);) {
    if (field.tag != wire::BytesTag(wire::kRecordField)) continue;
    const size_t index = builder.size() + rejected.indexes.size();
    if (index == environment.limits.max_batch_messages || !HasReplyOrEmptySubject(field.bytes)) {
      return std::nullopt;
    }
    const absl::Status status = builder.Add(field.bytes);
    if (status.ok()) continue;
    rejected.indexes.push_back(index);
    rejected.error.Update(status);
  }
  if (!reader.done() || builder.size() == 0 || rejected.indexes.empty()) return std::nullopt;

  Batch batch = std::move(builder).Finish();
  if (!CheckBatchSize(batch.bytes().size(), batch.size(), environment.limits).ok()) {
    return std::nullopt;
  }
  rejected.error = wire::WithPrefix(
      absl::StrCat(batch.size(), " valid replies were published and ", rejected.indexes.size(),
                   " rejected; message ", rejected.indexes.front(), ": "),
      rejected.error);
  return PartialReplyBatch{std::move(batch), std::move(rejected)};
}

}  // namespace subgate
