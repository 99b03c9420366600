// PubSubService.Request and PubSubService.RequestStream.
#include <algorithm>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "server/broker/batch_builder.h"
#include "server/frontends/grpc/duplex_call.h"
#include "server/frontends/grpc/field_encoding.h"
#include "server/frontends/grpc/request_parsing.h"
#include "server/frontends/grpc/trace_context.h"
#include "server/frontends/grpc/unary_call.h"
#include "server/util/status_macros.h"
#include "subgate/v1/pubsub.pb.h"

namespace subgate {
namespace {

// Each request of an oversized batch gets an error, which costs far more than sending it did. A
// batch that exceeds the message limit by this factor ends the stream instead.
constexpr size_t kMaxBatchOverrunFactor = 10;

class UnaryRequestCall final : public UnaryCall {
 public:
  using UnaryCall::UnaryCall;

 private:
  absl::Status HandleRequest(Bytes request) override {
    SUBGATE_RETURN_IF_ERROR(frontend().drain.CheckBefore(DrainPhase::kRejecting));
    frontend().drain.RecordTraffic();
    std::string other_fields;
    absl::StatusOr<Batch> batch =
        Batch::Scan(std::move(request), environment().limits, environment().memory, other_fields);
    if (!batch.ok()) return batch.status();
    if (batch->size() != 1) {
      return MakeInvalidArgumentError("a request requires exactly one message, with a subject");
    }
    RequestOptions options;
    if (const auto deadline = context().deadline(); deadline != decltype(deadline)::max()) {
      options.timeout = absl::FromChrono(deadline) - clock().WallTime();
    }
    frontend().drain.AddPendingRequests(1);
    requester_ =
        principal()->NewRequester([weak_self = GetWeakPtr(this)](std::span<const Reply> replies) {
          if (const auto self = weak_self.lock()) self->OnReply(replies.front());
        });
    CompletionQueueLoop::ExpectPromptResponse();
    requester_->Send(AddTraceContext(*std::move(batch), context(), environment().memory),
                     {&options, 1}, nullptr, [] {});
    return absl::OkStatus();
  }

  void OnReply(const Reply& reply) {
    if (!reply.error.ok()) {
      SendResponse(reply.error);
      return;
    }
    std::string response;
    AppendBytesField(response, v1::RequestResponse::kMessageFieldNumber, reply.message);
    frontend().sent_messages.Add();
    frontend().sent_bytes.Add(static_cast<int64_t>(response.size()));
    CompletionQueueLoop::ExpectPromptResponse();
    SendResponse(std::move(response));
  }

  void OnClose() override {
    if (requester_ != nullptr) frontend().drain.AddPendingRequests(-1);
    requester_.reset();
  }

  std::unique_ptr<Requester> requester_;
};

// Parses a TaggedRequest into `message` and `options`. Returns false if it is malformed.
bool ParseTaggedRequest(std::string_view encoded, std::string_view& message,
                        RequestOptions& options) {
  using Fields = v1::TaggedRequest;
  wire::FieldReader reader(encoded);
  for (wire::Field field; reader.Next(field);) {
    if (field.tag == wire::BytesTag(Fields::kMessageFieldNumber)) {
      message = field.bytes;
    } else if (field.tag == wire::VarintTag(Fields::kTagFieldNumber)) {
      options.tag = static_cast<int64_t>(field.value);
    } else if (field.tag == wire::BytesTag(Fields::kTimeoutFieldNumber)) {
      if (!wire::ReadDuration(field.bytes, options.timeout)) return false;
    } else if (field.tag == wire::VarintTag(Fields::kMaxRepliesFieldNumber)) {
      options.max_replies = static_cast<int32_t>(field.value);
    }
  }
  if (options.max_replies == 0) options.max_replies = 1;
  if (options.timeout == absl::ZeroDuration()) options.timeout = kDefaultRequestTimeout;
  return reader.done();
}

// Returns the encoded TaggedRequest items of a RequestStreamRequest.
absl::StatusOr<std::vector<std::string_view>> SplitRequests(std::string_view request,
                                                            const Limits& limits) {
  std::vector<std::string_view> items;
  wire::FieldReader reader(request);
  for (wire::Field field; reader.Next(field);) {
    if (field.tag != wire::BytesTag(v1::RequestStreamRequest::kRequestsFieldNumber)) continue;
    items.push_back(field.bytes);
    if (items.size() > kMaxBatchOverrunFactor * limits.max_batch_messages) {
      return CheckBatchSize(0, items.size(), limits);
    }
  }
  if (!reader.done()) return MakeMalformedRequestError();
  return items;
}

class RequestStreamCall final : public DuplexCall {
 public:
  using DuplexCall::DuplexCall;

 private:
  void OnStart() override {
    requester_ =
        principal()->NewRequester([weak_self = GetWeakPtr(this)](std::span<const Reply> replies) {
          if (const auto self = weak_self.lock()) self->OnReplies(replies);
        });
  }

  absl::Status HandleRequest(Bytes request) override {
    const Limits& limits = environment().limits;
    const absl::StatusOr<std::vector<std::string_view>> items =
        SplitRequests(request.view(), limits);
    if (!items.ok()) return items.status();

    const absl::Status size_status = CheckBatchSize(request.size(), items->size(), limits);
    BatchBuilder builder(request.size(), limits, environment().memory);
    std::vector<RequestOptions> options;
    options.reserve(items->size());
    std::vector<Reply> rejections;
    for (const std::string_view item : *items) {
      std::string_view message;
      RequestOptions& item_options = options.emplace_back();
      const bool parsed = ParseTaggedRequest(item, message, item_options);
      absl::Status status = parsed ? size_status : MakeMalformedRequestError();
      if (status.ok() && item_options.timeout < absl::ZeroDuration()) {
        status = MakeNegativeDurationError("timeout");
      }
      if (status.ok()) status = builder.Add(message);
      if (status.ok()) continue;
      rejections.push_back({.tag = item_options.tag, .error = std::move(status)});
      options.pop_back();
    }
    {
      const Lock lock(mutex_);
      AddPendingRequests(std::ssize(*items));
    }
    if (!rejections.empty()) OnReplies(rejections);
    if (!options.empty()) SendBatch(std::move(builder).Finish(), options);
    return absl::OkStatus();
  }

  void SendBatch(Batch batch, std::span<const RequestOptions> options) {
    CompletionQueueLoop::ExpectPromptResponse();
    ++last_sent_batch_;
    auto resume = [weak_self = GetWeakPtr(this), batch_number = last_sent_batch_] {
      if (const auto self = weak_self.lock()) self->OnResume(batch_number);
    };
    const Flow flow =
        requester_->Send(std::move(batch), options, publisher_state(), std::move(resume));
    if (flow == Flow::kPause) last_paused_batch_ = last_sent_batch_;
  }

  void OnResume(uint64_t batch_number) {
    {
      const Lock lock(mutex_);
      last_resumed_batch_ = std::max(last_resumed_batch_, batch_number);
    }
    Wake();
  }

  void OnReplies(std::span<const Reply> replies) {
    using Fields = v1::TaggedReply;
    int64_t completed_count = 0;
    int64_t message_count = 0;
    size_t total_bytes = 0;
    std::string error_field;
    {
      const Lock lock(mutex_);
      if (closed_) return;
      for (const Reply& reply : replies) {
        error_field.clear();
        if (!reply.error.ok()) {
          AppendBytesField(error_field, Fields::kErrorFieldNumber,
                           frontend().errors.EncodeItemError(reply.error));
        }
        const bool has_message = !reply.message.empty();
        const size_t message_bytes = has_message ? wire::BytesFieldSize(reply.message.size()) : 0;
        char* cursor =
            responses_.AppendItem(message_bytes + wire::VarintFieldSize(reply.tag) +
                                  error_field.size() + (reply.more ? wire::VarintFieldSize(1) : 0));
        if (has_message) {
          cursor = wire::WriteBytesField(cursor, Fields::kMessageFieldNumber, reply.message);
        }
        cursor = wire::WriteVarintField(cursor, Fields::kTagFieldNumber, reply.tag);
        cursor = wire::WriteRaw(cursor, error_field);
        if (reply.more) wire::WriteVarintField(cursor, Fields::kMoreFieldNumber, 1);
        completed_count += reply.more ? 0 : 1;
        message_count += has_message ? 1 : 0;
        total_bytes += message_bytes;
      }
      AddPendingRequests(-completed_count);
    }
    frontend().sent_messages.Add(message_count);
    frontend().sent_bytes.Add(static_cast<int64_t>(total_bytes));
    CompletionQueueLoop::ExpectPromptResponse();
    // WakeInline() could send more requests from inside the reply handler, which Requester forbids.
    Wake();
  }

  void AddPendingRequests(int64_t count) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    pending_request_count_ += count;
    frontend().drain.AddPendingRequests(count);
  }

  bool CanReadMore() const ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) override {
    return last_resumed_batch_ >= last_paused_batch_;
  }
  bool HasPendingResults() const ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) override {
    return pending_request_count_ != 0;
  }

  void OnClose() override {
    requester_.reset();
    const Lock lock(mutex_);
    closed_ = true;
    AddPendingRequests(-pending_request_count_);
  }

  std::unique_ptr<Requester> requester_;
  // Batches are numbered from 1.
  uint64_t last_sent_batch_ = 0;
  uint64_t last_paused_batch_ = 0;
  uint64_t last_resumed_batch_ ABSL_GUARDED_BY(mutex_) = 0;
  int64_t pending_request_count_ ABSL_GUARDED_BY(mutex_) = 0;
  bool closed_ ABSL_GUARDED_BY(mutex_) = false;
};

}  // namespace

std::vector<Method> GetRequestMethods() {
  return {MakeMethod<UnaryRequestCall>(kPubSubServiceName, "Request", MethodRole::kSender),
          MakeMethod<RequestStreamCall>(kPubSubServiceName, "RequestStream", MethodRole::kSender)};
}

}  // namespace subgate
