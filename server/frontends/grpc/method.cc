#include "server/frontends/grpc/method.h"

#include <grpcpp/impl/rpc_service_method.h>

#include <utility>

#include "absl/strings/str_cat.h"
#include "server/util/check.h"

namespace subgate {
namespace {

using RpcType = grpc::internal::RpcMethod::RpcType;

// Indexed by MethodType.
constexpr RpcType kRpcTypes[] = {RpcType::NORMAL_RPC, RpcType::SERVER_STREAMING,
                                 RpcType::BIDI_STREAMING};
constexpr const char* kTypeLabels[] = {"unary", "server_stream", "bidi_stream"};

// Indexed by status code, and spelled as in Go, which stock dashboards expect.
constexpr const char* kCodeLabels[] = {
    "OK",       "Canceled",       "Unknown",          "InvalidArgument",   "DeadlineExceeded",
    "NotFound", "AlreadyExists",  "PermissionDenied", "ResourceExhausted", "FailedPrecondition",
    "Aborted",  "OutOfRange",     "Unimplemented",    "Internal",          "Unavailable",
    "DataLoss", "Unauthenticated"};

}  // namespace

MethodState::MethodState(Method method, CallRegistry& registry, metrics::Registry& metrics)
    : method_(std::move(method)),
      path_(absl::StrCat("/", method_.service_name, "/", method_.name)),
      registry_(registry) {
  // These are the two calls that a generated service makes for a raw asynchronous method.
  AddMethod(new grpc::internal::RpcServiceMethod(
      path_.c_str(), kRpcTypes[std::to_underlying(method_.type)], /*handler=*/nullptr));
  MarkMethodRaw(0);
  if (method_.role != MethodRole::kAdmin && method_.role != MethodRole::kReflection) {
    AddMetrics(metrics);
  }
}

void MethodState::AddMetrics(metrics::Registry& metrics) {
  metrics::Labels labels = {{"grpc_service", method_.service_name},
                            {"grpc_method", method_.name},
                            {"grpc_type", kTypeLabels[std::to_underlying(method_.type)]}};
  started_calls_ = &metrics.AddCounter("grpc_server_started_total", "Calls started.", labels);
  call_duration_ = &metrics.AddHistogram("grpc_server_handling_seconds",
                                         "The time from a call's start to its end.", labels);
  for (size_t code = 0; code < kStatusCodeCount; ++code) {
    labels["grpc_code"] = kCodeLabels[code];
    ended_calls_by_code_[code] =
        &metrics.AddCounter("grpc_server_handled_total", "Calls ended.", labels);
  }
}

void MethodState::RequestCall(grpc::ServerContext& context, grpc::ByteBuffer* request,
                              grpc::internal::ServerAsyncStreamingInterface& stream,
                              grpc::ServerCompletionQueue* queue, void* tag) {
  SUBGATE_DCHECK((request == nullptr) == (method_.type == MethodType::kBidiStream));
  switch (method_.type) {
    case MethodType::kUnary:
      RequestAsyncUnary(0, &context, request, &stream, queue, queue, tag);
      break;
    case MethodType::kServerStream:
      RequestAsyncServerStreaming(0, &context, request, &stream, queue, queue, tag);
      break;
    case MethodType::kBidiStream:
      RequestAsyncBidiStreaming(0, &context, &stream, queue, queue, tag);
      break;
  }
}

int MethodState::RecordCallStart() {
  if (started_calls_ != nullptr) started_calls_->Add();
  return open_call_count_.fetch_add(1) + 1;
}

void MethodState::RecordCallEnd(absl::StatusCode code, absl::Duration duration) {
  if (started_calls_ != nullptr) {
    ended_calls_by_code_.at(static_cast<size_t>(code))->Add();
    call_duration_->Observe(duration);
  }
  --open_call_count_;
}

}  // namespace subgate
