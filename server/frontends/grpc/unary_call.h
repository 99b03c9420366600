// The base class of calls with one request and one response.
#pragma once

#include <grpcpp/support/async_unary_call.h>

#include <atomic>
#include <string>
#include <utility>

#include "server/frontends/grpc/buffers.h"
#include "server/frontends/grpc/call.h"

namespace subgate {

class UnaryCall : public Call {
 public:
  static constexpr MethodType kMethodType = MethodType::kUnary;

  explicit UnaryCall(MethodState& method) : Call(method), writer_(&context()) {}

 protected:
  // Either returns an error, or returns OK and causes exactly one call of SendResponse().
  virtual absl::Status HandleRequest(Bytes request) = 0;

  // Finishes the call with an encoded response or an error. May be called on any thread, including
  // inside HandleRequest().
  void SendResponse(absl::StatusOr<std::string> response) {
    response_ = std::move(response);
    const State previous = state_.exchange(State::kResponseReady);
    if (previous == State::kAwaitingResponse) WakeInline();
  }

 private:
  enum class State : uint8_t { kHandlingRequest, kAwaitingResponse, kResponseReady };

  void Accept() final { RequestCall(&request_, writer_); }

  void OnStart() final {
    absl::Status status = HandleRequest(ConsumeRequest(request_));
    if (!status.ok()) SendResponse(std::move(status));
    State expected = State::kHandlingRequest;
    state_.compare_exchange_strong(expected, State::kAwaitingResponse);
  }

  void Advance(bool /*woken*/) final {
    if (state_ != State::kResponseReady) return;
    if (response_.ok()) {
      writer_.Finish(MoveToBuffer(*std::move(response_)), PrepareFinish(absl::OkStatus()),
                     StartOperation(kFinish));
    } else {
      Finish(response_.status());
    }
  }

  void Finish(const absl::Status& status) final {
    writer_.FinishWithError(PrepareFinish(status), StartOperation(kFinish));
  }

  grpc::ByteBuffer request_;
  grpc::ServerAsyncResponseWriter<grpc::ByteBuffer> writer_;
  std::atomic<State> state_ = State::kHandlingRequest;
  absl::StatusOr<std::string> response_ = std::string();  // Written before kResponseReady is set.
};

}  // namespace subgate
