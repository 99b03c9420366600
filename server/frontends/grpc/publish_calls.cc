// PubSubService.Publish and PubSubService.PublishStream.
#include <algorithm>
#include <deque>
#include <memory>
#include <optional>
#include <string>
#include <utility>

#include "absl/time/clock.h"
#include "server/frontends/grpc/duplex_call.h"
#include "server/frontends/grpc/field_encoding.h"
#include "server/frontends/grpc/reply_batch.h"
#include "server/frontends/grpc/request_parsing.h"
#include "server/frontends/grpc/trace_context.h"
#include "server/frontends/grpc/unary_call.h"
#include "server/util/status_macros.h"
#include "subgate/v1/pubsub.pb.h"

namespace subgate {
namespace {

// A stream stops reading while this many of its batches have no result.
constexpr size_t kMaxPendingBatches = 10'000;

// Validates the messages of `request` and parses its other fields into `fields` and `options`. If
// only some replies of a batch of replies are invalid, returns the others and sets `rejected`.
template <typename Request>
absl::StatusOr<Batch> ParsePublishRequest(const Bytes& request, FrontendContext& frontend,
                                          Request& fields, PublishOptions& options,
                                          std::shared_ptr<const RejectedReplies>& rejected) {
  const Environment& environment = frontend.environment;
  std::string encoded_fields;
  absl::StatusOr<Batch> batch =
      Batch::Scan(request, environment.limits, environment.memory, encoded_fields);
  if (!encoded_fields.empty()) {
    SUBGATE_RETURN_IF_ERROR(ParseRequest(encoded_fields, fields));
    if (!v1::Requirement_IsValid(fields.require())) {
      return MakeUnknownEnumError("require", fields.require());
    }
    options.require = static_cast<Requirement>(fields.require());
  }
  if (!batch.ok()) [[unlikely]] {
    std::optional<PartialReplyBatch> partial = ExtractValidReplies(request.view(), environment);
    if (!partial) return batch;
    batch = std::move(partial->valid_replies);
    rejected = std::make_shared<RejectedReplies>(std::move(partial->rejected));
  }
  if (!batch->empty() && batch->entry(0).is_reply) frontend.drain.RecordReplies();
  return batch;
}

// `call_timeout` is the time that remains until the call's deadline.
absl::StatusOr<WaitFor> ParseWaitFor(const v1::WaitFor& fields, absl::Duration call_timeout) {
  WaitFor wait_for = {.durables = {fields.durables().begin(), fields.durables().end()}};
  if (fields.has_timeout()) wait_for.timeout = ToDuration(fields.timeout());
  if (wait_for.timeout < absl::ZeroDuration()) return MakeNegativeDurationError("wait_for.timeout");
  if (wait_for.timeout > kMaxWaitForTimeout) {
    return MakeInvalidArgumentError("wait_for.timeout is over " +
                                    absl::FormatDuration(kMaxWaitForTimeout));
  }
  wait_for.timeout = std::clamp(call_timeout, absl::ZeroDuration(), wait_for.timeout);
  return wait_for;
}

// The backend returns no confirmations for a duplicate, which a client could mistake for "all
// durables acknowledged it".
void AddDuplicateConfirmations(PublishResult& result) {
  for (size_t i = 0; i < result.messages.size(); ++i) {
    if (!result.messages[i].duplicate) continue;
    result.confirmations.push_back({i, "", Confirmation::Outcome::kDuplicate});
  }
}

std::string EncodeConfirmation(const Confirmation& confirmation) {
  using Fields = v1::Confirmation;
  std::string encoded;
  AppendBytesField(encoded, Fields::kDurableFieldNumber, confirmation.durable);
  AppendVarintField(encoded, Fields::kOutcomeFieldNumber,
                    static_cast<uint64_t>(confirmation.outcome));
  AppendDurationField(encoded, Fields::kElapsedFieldNumber, confirmation.elapsed);
  AppendBytesField(encoded, Fields::kReasonFieldNumber, confirmation.reason);
  return encoded;
}

std::string EncodePublishResponse(PublishResult result, const Capabilities& capabilities) {
  using Fields = v1::PublishResult;
  std::ranges::stable_sort(result.confirmations, {}, &Confirmation::message_index);
  auto confirmation = result.confirmations.begin();
  std::string response;
  std::string item;
  for (size_t i = 0; i < result.messages.size(); ++i) {
    const MessageOutcome& outcome = result.messages[i];
    item.clear();
    if (capabilities.counts_receivers) {
      AppendVarintField(item, Fields::kReceiverCountFieldNumber, outcome.receivers);
    }
    if (outcome.stored) AppendVarintField(item, Fields::kStoredFieldNumber, 1);
    if (outcome.duplicate) AppendVarintField(item, Fields::kDuplicateFieldNumber, 1);
    for (; confirmation != result.confirmations.end() && confirmation->message_index == i;
         ++confirmation) {
      AppendBytesField(item, Fields::kConfirmationsFieldNumber, EncodeConfirmation(*confirmation));
    }
    AppendBytesField(response, v1::PublishResponse::kResultsFieldNumber, item);
  }
  return response;
}

// Returns an encoded BatchResult, or an empty string for an untagged batch that succeeded.
std::string EncodeBatchResult(int64_t tag, const absl::StatusOr<PublishResult>& result,
                              const RejectedReplies* rejected, const FrontendContext& frontend) {
  using Fields = v1::BatchResult;
  std::string item;
  if (tag == 0 && result.ok() && rejected == nullptr) return item;
  AppendVarintField(item, Fields::kTagFieldNumber, tag);
  if (!result.ok()) {
    AppendBytesField(item, Fields::kErrorFieldNumber,
                     frontend.errors.EncodeItemError(result.status()));
    return item;
  }
  if (rejected != nullptr) {
    AppendBytesField(item, Fields::kErrorFieldNumber,
                     frontend.errors.EncodeItemError(rejected->error));
    for (const size_t index : rejected->indexes) {
      AppendVarintField(item, Fields::kRejectedIndexesFieldNumber, index);
    }
    return item;
  }
  uint64_t receiver_count = 0;
  uint64_t stored_count = 0;
  for (size_t i = 0; i < result->messages.size(); ++i) {
    const MessageOutcome& outcome = result->messages[i];
    receiver_count += outcome.receivers;
    stored_count += outcome.stored ? 1 : 0;
    if (outcome.duplicate) AppendVarintField(item, Fields::kDuplicateIndexesFieldNumber, i);
  }
  AppendVarintField(item, Fields::kMessageCountFieldNumber, result->messages.size());
  if (frontend.capabilities.counts_receivers) {
    AppendVarintField(item, Fields::kReceiverCountFieldNumber, receiver_count);
  }
  if (stored_count > 0) AppendVarintField(item, Fields::kStoredCountFieldNumber, stored_count);
  return item;
}

class PublishCall final : public UnaryCall {
 public:
  using UnaryCall::UnaryCall;

 private:
  absl::Status HandleRequest(Bytes request) override {
    SUBGATE_RETURN_IF_ERROR(frontend().drain.CheckBefore(DrainPhase::kRejecting));
    frontend().drain.RecordTraffic();
    v1::PublishRequest fields;
    PublishOptions options{.get_peer = [this] { return context().peer(); }};
    absl::StatusOr<Batch> batch =
        ParsePublishRequest(request, frontend(), fields, options, rejected_replies_);
    request = {};  // Refunds the budget if `batch` is a copy.
    if (!batch.ok()) return batch.status();
    if (fields.has_wait_for()) {
      absl::StatusOr<WaitFor> wait_for =
          ParseWaitFor(fields.wait_for(), absl::FromChrono(context().deadline()) - absl::Now());
      if (!wait_for.ok()) return wait_for.status();
      options.wait_for = *std::move(wait_for);
      has_wait_for_ = true;
    }
    principal()->Publish(AddTraceContext(*std::move(batch), context(), environment().memory),
                         options,
                         [weak_self = GetWeakPtr(this)](absl::StatusOr<PublishResult> result) {
                           if (const auto self = weak_self.lock()) self->OnDone(std::move(result));
                         });
    return absl::OkStatus();
  }

  void OnDone(absl::StatusOr<PublishResult> result) {
    if (!result.ok()) {
      SendResponse(result.status());
    } else if (rejected_replies_ != nullptr) {
      SendResponse(rejected_replies_->error);
    } else {
      if (has_wait_for_) AddDuplicateConfirmations(*result);
      SendResponse(EncodePublishResponse(*std::move(result), frontend().capabilities));
    }
  }

  std::shared_ptr<const RejectedReplies> rejected_replies_;
  bool has_wait_for_ = false;
};

class PublishStreamCall final : public DuplexCall {
 public:
  using DuplexCall::DuplexCall;

 private:
  absl::Status HandleRequest(Bytes request) override {
    fields_.Clear();
    PublishOptions options{.publisher = publisher_state(),
                           .get_peer = [this] { return context().peer(); }};
    std::shared_ptr<const RejectedReplies> rejected;
    absl::StatusOr<Batch> batch =
        ParsePublishRequest(request, frontend(), fields_, options, rejected);
    request = {};  // Refunds the budget if `batch` is a copy.
    const uint64_t batch_index = received_count_;
    ++received_count_;
    const int64_t tag = fields_.tag();
    if (!batch.ok()) {
      AddResult(batch_index, EncodeBatchResult(tag, batch.status(), nullptr, frontend()));
      return absl::OkStatus();
    }
    const Flow flow = principal()->Publish(
        *std::move(batch), options,
        [weak_self = GetWeakPtr(this), batch_index, tag,
         rejected = std::move(rejected)](const absl::StatusOr<PublishResult>& result) {
          const auto self = weak_self.lock();
          if (self == nullptr) return;
          self->AddResult(batch_index,
                          EncodeBatchResult(tag, result, rejected.get(), self->frontend()));
        });
    if (flow == Flow::kPause) resume_count_ = received_count_;
    return absl::OkStatus();
  }

  // Batches complete in any order, and their results are sent in the order of the batches.
  void AddResult(uint64_t batch_index, std::string result) {
    {
      const Lock lock(mutex_);
      const size_t offset = batch_index - reported_count_;
      if (offset >= reorder_buffer_.size()) reorder_buffer_.resize(offset + 1);
      reorder_buffer_[offset] = std::move(result);
      while (!reorder_buffer_.empty() && reorder_buffer_.front()) {
        const std::string& item = *reorder_buffer_.front();
        if (!item.empty()) wire::WriteRaw(responses_.AppendItem(item.size()), item);
        reorder_buffer_.pop_front();
        ++reported_count_;
      }
    }
    WakeInline();
  }

  bool CanReadMore() const ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) override {
    return reported_count_ >= resume_count_ &&
           received_count_ - reported_count_ < kMaxPendingBatches;
  }
  bool HasPendingResults() const ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) override {
    return reported_count_ != received_count_;
  }

  v1::PublishStreamRequest fields_;  // Reused for each request.
  // These three count batches.
  uint64_t received_count_ = 0;
  uint64_t reported_count_ ABSL_GUARDED_BY(mutex_) = 0;
  uint64_t resume_count_ = 0;  // Reading resumes when `reported_count_` reaches it.
  // Element i is the result of batch `reported_count_` + i, once that batch has completed.
  std::deque<std::optional<std::string>> reorder_buffer_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace

std::vector<Method> GetPublishMethods() {
  return {MakeMethod<PublishCall>(kPubSubServiceName, "Publish", MethodRole::kSender),
          MakeMethod<PublishStreamCall>(kPubSubServiceName, "PublishStream", MethodRole::kSender)};
}

}  // namespace subgate
