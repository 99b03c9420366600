#include "subgate/admin.h"

#include "client/cpp/src/admin_call.h"
#include "client/cpp/src/proto_time.h"
#include "subgate/v1/admin.pb.h"
#include "wire/subject.h"

namespace subgate::client {
namespace {

// Validates `name` first, because protobuf only logs a string that is not UTF-8 and then sends it.
template <typename Response>
absl::StatusOr<Response> CallForDurable(Client& client, const std::string& method,
                                        const google::protobuf::MessageLite& request,
                                        const std::string& name) {
  if (absl::Status status = wire::CheckName("durable", name); !status.ok()) return status;
  return CallAdmin<Response>(client, method, request);
}

DurableInfo ToDurableInfo(const v1::Durable& durable) {
  const v1::DurableConfig& config = durable.config();
  return {
      .config = {.name = config.name(),
                 .subjects = {config.subjects().begin(), config.subjects().end()},
                 .ack_wait = FromProto(config.ack_wait()),
                 .max_attempts = config.max_attempts(),
                 .min_backoff = FromProto(config.min_backoff()),
                 .max_backoff = FromProto(config.max_backoff()),
                 .max_backlog_bytes = config.max_backlog_bytes(),
                 .when_full = static_cast<WhenFull>(config.when_full()),
                 .retention = FromProto(config.retention()),
                 .ordered = config.ordered(),
                 .owner = config.owner()},
      .backlog_count = durable.backlog_count(),
      .backlog_bytes = durable.backlog_bytes(),
      .in_flight_count = durable.in_flight_count(),
      .oldest_age =
          durable.has_oldest_age() ? std::optional(FromProto(durable.oldest_age())) : std::nullopt,
      .dead_letter_count = durable.dead_letter_count(),
      .consumer_count = durable.consumer_count(),
      .callback = durable.callback(),
  };
}

template <typename Response>
absl::StatusOr<DurableInfo> CallForInfo(Client& client, const std::string& method,
                                        const google::protobuf::MessageLite& request,
                                        const std::string& name) {
  const absl::StatusOr<Response> response = CallForDurable<Response>(client, method, request, name);
  if (!response.ok()) return response.status();
  return ToDurableInfo(response->durable());
}

template <typename Request, typename Response>
absl::StatusOr<DurableInfo> SendDurableConfig(Client& client, const std::string& method,
                                              const DurableConfig& config) {
  Request request;
  v1::DurableConfig& proto = *request.mutable_config();
  proto.set_name(config.name);
  for (const std::string& subject : config.subjects) {
    if (absl::Status status = wire::CheckPattern(subject); !status.ok()) return status;
    proto.add_subjects(subject);
  }
  if (config.ack_wait) *proto.mutable_ack_wait() = ToProto(*config.ack_wait);
  if (config.max_attempts) proto.set_max_attempts(*config.max_attempts);
  if (config.min_backoff) *proto.mutable_min_backoff() = ToProto(*config.min_backoff);
  if (config.max_backoff) *proto.mutable_max_backoff() = ToProto(*config.max_backoff);
  if (config.max_backlog_bytes) proto.set_max_backlog_bytes(*config.max_backlog_bytes);
  if (config.when_full) proto.set_when_full(static_cast<v1::WhenFull>(*config.when_full));
  if (config.retention) *proto.mutable_retention() = ToProto(*config.retention);
  if (config.ordered) proto.set_ordered(*config.ordered);
  if (config.owner) proto.set_owner(*config.owner);
  return CallForInfo<Response>(client, method, request, config.name);
}

template <typename Request, typename Response>
absl::StatusOr<int64_t> CallForDeadLetters(Client& client, const std::string& method,
                                           const std::string& durable,
                                           std::span<const int64_t> sequences) {
  Request request;
  request.set_durable(durable);
  request.mutable_sequences()->Add(sequences.begin(), sequences.end());
  const absl::StatusOr<Response> response =
      CallForDurable<Response>(client, method, request, durable);
  if (!response.ok()) return response.status();
  return response->count();
}

}  // namespace

absl::StatusOr<DurableInfo> Admin::CreateDurable(const DurableConfig& config) {
  return SendDurableConfig<v1::CreateDurableRequest, v1::CreateDurableResponse>(
      client_, "CreateDurable", config);
}

absl::StatusOr<DurableInfo> Admin::UpdateDurable(const DurableConfig& config) {
  return SendDurableConfig<v1::UpdateDurableRequest, v1::UpdateDurableResponse>(
      client_, "UpdateDurable", config);
}

absl::StatusOr<DurableInfo> Admin::GetDurable(const std::string& name) {
  v1::GetDurableRequest request;
  request.set_name(name);
  return CallForInfo<v1::GetDurableResponse>(client_, "GetDurable", request, name);
}

absl::StatusOr<std::vector<DurableInfo>> Admin::ListDurables() {
  std::vector<DurableInfo> durables;
  absl::Status status = ForEachPage<v1::ListDurablesResponse>(
      client_, "ListDurables", v1::ListDurablesRequest(), [&](const auto& page) {
        for (const v1::Durable& durable : page.durables()) {
          durables.push_back(ToDurableInfo(durable));
        }
        return true;
      });
  if (!status.ok()) return status;
  return durables;
}

absl::StatusOr<DurableInfo> Admin::SeekDurable(const std::string& name, absl::Time time) {
  v1::SeekDurableRequest request;
  request.set_name(name);
  if (time == absl::InfinitePast()) {
    request.set_start(true);
  } else if (time == absl::InfiniteFuture()) {
    request.set_end(true);
  } else {
    *request.mutable_time() = ToProto(time);
  }
  return CallForInfo<v1::SeekDurableResponse>(client_, "SeekDurable", request, name);
}

absl::Status Admin::DeleteDurable(const std::string& name) {
  v1::DeleteDurableRequest request;
  request.set_name(name);
  return CallForDurable<v1::DeleteDurableResponse>(client_, "DeleteDurable", request, name)
      .status();
}

absl::Status Admin::ListDeadLetters(const std::string& durable,
                                    const std::function<bool(const DeadLetter&)>& visit) {
  if (absl::Status status = wire::CheckName("durable", durable); !status.ok()) return status;
  v1::ListDeadLettersRequest request;
  request.set_durable(durable);
  const auto visit_page = [&](const v1::ListDeadLettersResponse& page) {
    for (const v1::DeadLetter& dead_letter : page.dead_letters()) {
      if (!visit({OwnedMessage(dead_letter.message().SerializeAsString()), dead_letter.reason(),
                  FromProto(dead_letter.dead_time())})) {
        return false;
      }
    }
    return true;
  };
  return ForEachPage<v1::ListDeadLettersResponse>(client_, "ListDeadLetters", request, visit_page);
}

absl::StatusOr<int64_t> Admin::RequeueDeadLetters(const std::string& durable,
                                                  std::span<const int64_t> sequences) {
  return CallForDeadLetters<v1::RequeueDeadLettersRequest, v1::RequeueDeadLettersResponse>(
      client_, "RequeueDeadLetters", durable, sequences);
}

absl::StatusOr<int64_t> Admin::PurgeDeadLetters(const std::string& durable,
                                                std::span<const int64_t> sequences) {
  return CallForDeadLetters<v1::PurgeDeadLettersRequest, v1::PurgeDeadLettersResponse>(
      client_, "PurgeDeadLetters", durable, sequences);
}

}  // namespace subgate::client
