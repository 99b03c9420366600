#include "client/cpp/src/unary_publish.h"

#include <string>
#include <utility>

#include "absl/time/clock.h"
#include "client/cpp/src/proto_time.h"
#include "subgate/v1/pubsub.pb.h"
#include "wire/error.h"
#include "wire/message.h"
#include "wire/subject.h"

namespace subgate::client {
namespace {

absl::StatusOr<std::vector<PublishResult>> DecodePublishResponse(const std::string& encoded,
                                                                 size_t message_count) {
  v1::PublishResponse response;
  if (!response.ParseFromString(encoded) ||
      !std::cmp_equal(response.results_size(), message_count)) {
    return absl::InternalError("cannot parse the gateway's PublishResponse");
  }
  std::vector<PublishResult> results;
  for (const v1::PublishResult& proto_result : response.results()) {
    PublishResult& result = results.emplace_back();
    if (proto_result.has_receiver_count()) result.receiver_count = proto_result.receiver_count();
    result.stored = proto_result.stored();
    result.duplicate = proto_result.duplicate();
    for (const v1::Confirmation& confirmation : proto_result.confirmations()) {
      result.confirmations.push_back({confirmation.durable(),
                                      static_cast<Confirmation::Outcome>(confirmation.outcome()),
                                      FromProto(confirmation.elapsed()), confirmation.reason()});
    }
  }
  return results;
}

}  // namespace

absl::StatusOr<std::vector<PublishResult>> PublishUnary(Connection& connection,
                                                        Publisher& publisher,
                                                        std::span<const OutgoingMessage> messages,
                                                        const PublishOptions& options) {
  absl::Duration confirmation_timeout = absl::ZeroDuration();
  v1::PublishRequest request_options;
  request_options.set_require(static_cast<v1::Requirement>(options.require));
  if (options.wait_for) {
    confirmation_timeout = options.wait_for->timeout;
    *request_options.mutable_wait_for()->mutable_timeout() = ToProto(confirmation_timeout);
    for (const std::string& name : options.wait_for->durables) {
      if (absl::Status status = wire::CheckName("durable", name); !status.ok()) return status;
      request_options.mutable_wait_for()->add_durables(name);
    }
  }
  std::string encoded;
  bool safe_to_retry = true;
  for (OutgoingMessage message : messages) {
    std::string id;
    if (message.id.empty() && connection.options().automatic_ids) {
      id = publisher.GenerateId();
      message.id = id;
    }
    safe_to_retry &= !message.id.empty();
    wire::AppendRecord(message, encoded);
  }
  request_options.AppendToString(&encoded);
  const grpc::Slice request(encoded);

  const MonotonicTime deadline = MonotonicTime::Now() + connection.options().retry_timeout;
  if (absl::Status status = publisher.WaitForPending(connection.options().retry_timeout);
      !status.ok()) {
    return status;
  }
  for (int failure_count = 1;; ++failure_count) {
    const absl::StatusOr<std::string> response =
        connection.Call("/subgate.v1.PubSubService/Publish", request,
                        deadline - MonotonicTime::Now() + confirmation_timeout);
    if (response.ok()) return DecodePublishResponse(*response, messages.size());
    const absl::Status& status = response.status();
    const bool connection_lost = (absl::IsUnavailable(status) && ReasonOf(status).empty()) ||
                                 HasReason(status, wire::Reason::kNatsUnavailable);
    const absl::Duration backoff = ComputeBackoff(failure_count);
    const bool retriable =
        HasReason(status, wire::Reason::kDraining) || (connection_lost && safe_to_retry);
    if (!retriable || MonotonicTime::Now() + backoff >= deadline) return status;
    absl::SleepFor(backoff);
  }
}

}  // namespace subgate::client
