// grpc.health.v1.Health. The service name "liveness" is SERVING for as long as the process
// responds. The other names report readiness, which fails while the backend cannot serve and during
// a drain.
#include <grpcpp/support/async_stream.h>

#include <string>

#include "grpc/health/v1/health.pb.h"
#include "server/frontends/grpc/request_parsing.h"
#include "server/frontends/grpc/unary_call.h"
#include "server/util/status_macros.h"
#include "wire/text.h"

namespace subgate {
namespace {

using grpc::health::v1::HealthCheckRequest;
using grpc::health::v1::HealthCheckResponse;
using ServingStatus = HealthCheckResponse::ServingStatus;

// The backend does not announce changes of readiness, so a Watch call polls it.
constexpr absl::Duration kReadinessPollInterval = absl::Seconds(1);

ServingStatus GetServingStatus(const std::string& service, const FrontendContext& frontend) {
  if (service == "liveness") return HealthCheckResponse::SERVING;
  if (!service.empty() && service != "readiness" && service != kPubSubServiceName &&
      service != kAdminServiceName) {
    return HealthCheckResponse::SERVICE_UNKNOWN;
  }
  const bool ready =
      frontend.drain.phase() == DrainPhase::kServing && frontend.broker.CheckReady().ok();
  return ready ? HealthCheckResponse::SERVING : HealthCheckResponse::NOT_SERVING;
}

std::string EncodeHealthResponse(ServingStatus status) {
  HealthCheckResponse response;
  response.set_status(status);
  return response.SerializeAsString();
}

class HealthCheckCall final : public UnaryCall {
 public:
  using UnaryCall::UnaryCall;

 private:
  absl::Status HandleRequest(Bytes encoded_request) override {
    HealthCheckRequest request;
    SUBGATE_RETURN_IF_ERROR(ParseRequest(encoded_request.view(), request));
    const ServingStatus status = GetServingStatus(request.service(), frontend());
    if (status == HealthCheckResponse::SERVICE_UNKNOWN) {
      return absl::NotFoundError("unknown service " + wire::Quote(request.service()) +
                                 "; use an empty name, \"readiness\" or \"liveness\"");
    }
    SendResponse(EncodeHealthResponse(status));
    return absl::OkStatus();
  }
};

class HealthWatchCall final : public Call {
 public:
  static constexpr MethodType kMethodType = MethodType::kServerStream;

  explicit HealthWatchCall(MethodState& method) : Call(method), writer_(&context()) {}

 private:
  void Accept() override { RequestCall(&encoded_request_, writer_); }

  void OnStart() override {
    const absl::Status status = ParseRequest(ConsumeRequest(encoded_request_).view(), request_);
    if (!status.ok()) Finish(status);
  }

  void Finish(const absl::Status& status) override {
    writer_.Finish(PrepareFinish(status), StartOperation(kFinish));
  }

  void Advance(bool /*woken*/) override {
    if (IsInFlight(kWrite)) return;
    const ServingStatus status = GetServingStatus(request_.service(), frontend());
    const absl::Status drain_status = frontend().drain.CheckBefore(DrainPhase::kClosing);
    if (status != last_sent_status_) {
      last_sent_status_ = status;
      writer_.Write(MoveToBuffer(EncodeHealthResponse(status)), StartOperation(kWrite));
    } else if (!drain_status.ok()) {
      Finish(drain_status);
    } else {
      clock().Cancel(timer_);
      timer_ = clock().After(kReadinessPollInterval, MakeWaker());
    }
  }

  void OnClose() override { clock().Cancel(timer_); }

  grpc::ByteBuffer encoded_request_;
  grpc::ServerAsyncWriter<grpc::ByteBuffer> writer_;
  HealthCheckRequest request_;
  ServingStatus last_sent_status_ = HealthCheckResponse::UNKNOWN;
  Clock::Timer timer_;
};

}  // namespace

std::vector<Method> GetHealthMethods() {
  constexpr const char* kServiceName = "grpc.health.v1.Health";
  return {MakeMethod<HealthCheckCall>(kServiceName, "Check", MethodRole::kHealth),
          MakeMethod<HealthWatchCall>(kServiceName, "Watch", MethodRole::kHealth)};
}

}  // namespace subgate
