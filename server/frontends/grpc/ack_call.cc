// PubSubService.Ack.
#include <string>
#include <vector>

#include "server/frontends/grpc/field_encoding.h"
#include "server/frontends/grpc/request_parsing.h"
#include "server/frontends/grpc/unary_call.h"
#include "server/util/status_macros.h"
#include "subgate/v1/pubsub.pb.h"
#include "wire/text.h"

namespace subgate {
namespace {

// More valid ids than this do not fit in a request. It bounds the work for a request of short,
// invalid ids.
constexpr size_t kMaxAckIds = 500'000;
// Keeps the response below the receive limit of default stubs.
constexpr size_t kMaxAckResponseBytes = size_t{3} << 20;

absl::StatusOr<std::string> EncodeAckResponse(
    const absl::StatusOr<std::vector<AckFailure>>& failures, const ErrorEncoder& errors) {
  if (!failures.ok()) return failures.status();
  std::string response;
  for (const AckFailure& failure : *failures) {
    std::string item;
    AppendBytesField(item, v1::AckFailure::kAckIdFieldNumber,
                     wire::IsUtf8(failure.ack_id) ? failure.ack_id : wire::Quote(failure.ack_id));
    AppendBytesField(item, v1::AckFailure::kErrorFieldNumber,
                     errors.EncodeItemError(failure.error));
    AppendBytesField(response, v1::AckResponse::kFailuresFieldNumber, item);
    if (response.size() > kMaxAckResponseBytes) {
      return wire::WithPrefix(absl::StrCat(failures->size(),
                                           " ids failed, too many to list, and all others were "
                                           "applied; the first failure: "),
                              failures->front().error);
    }
  }
  return response;
}

// The result refers to the strings of `fields`.
absl::StatusOr<AckChange> ParseAckChange(const v1::AckChange& fields) {
  if (fields.action() == v1::AckChange::ACTION_UNSPECIFIED) {
    return MakeInvalidArgumentError(
        "a change has no action; set one, or acknowledge through ack_ids");
  }
  if (!v1::AckChange::Action_IsValid(fields.action())) {
    return MakeUnknownEnumError("action", fields.action());
  }
  AckChange change{.ack_id = fields.ack_id(),
                   .action = static_cast<AckChange::Action>(fields.action()),
                   .reason = fields.reason()};
  if (fields.has_delay()) {
    change.delay = ToDuration(fields.delay());
    if (*change.delay < absl::ZeroDuration()) return MakeNegativeDurationError("delay");
  }
  return change;
}

class AckCall final : public UnaryCall {
 public:
  using UnaryCall::UnaryCall;

 private:
  absl::Status HandleRequest(Bytes request) override {
    frontend().drain.RecordTraffic();
    // `ack_ids` are numerous, so they are read in place. The generated parser reads the rest.
    std::vector<AckChange> changes;
    std::string other_fields;
    size_t field_count = 0;
    wire::FieldReader reader(request.view());
    const char* field_start = reader.position();
    for (wire::Field field; reader.Next(field); field_start = reader.position()) {
      ++field_count;
      if (field_count > kMaxAckIds) {
        return wire::Error(
            wire::Reason::kBatchTooLarge,
            absl::StrCat("an Ack request may have at most ", kMaxAckIds, " ids; send fewer"));
      }
      if (field.tag == wire::BytesTag(v1::AckRequest::kAckIdsFieldNumber)) {
        changes.push_back({.ack_id = field.bytes});
      } else {
        other_fields.append(field_start, reader.position());
      }
    }
    if (!reader.done()) return MakeMalformedRequestError();
    v1::AckRequest fields;
    SUBGATE_RETURN_IF_ERROR(ParseRequest(other_fields, fields));
    for (const v1::AckChange& change_fields : fields.changes()) {
      const absl::StatusOr<AckChange> change = ParseAckChange(change_fields);
      if (!change.ok()) return change.status();
      changes.push_back(*change);
    }
    principal()->durables().Ack(
        changes,
        [weak_self = GetWeakPtr(this)](const absl::StatusOr<std::vector<AckFailure>>& failures) {
          if (const auto self = weak_self.lock()) {
            self->SendResponse(EncodeAckResponse(failures, self->frontend().errors));
          }
        });
    return absl::OkStatus();
  }
};

}  // namespace

std::vector<Method> GetAckMethods() {
  return {MakeMethod<AckCall>(kPubSubServiceName, "Ack", MethodRole::kSender)};
}

}  // namespace subgate
