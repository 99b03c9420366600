#include "client/cpp/src/connection.h"

#include <grpcpp/create_channel.h>
#include <grpcpp/security/credentials.h>

#include <algorithm>
#include <cstdio>
#include <utility>

#include "absl/random/random.h"
#include "absl/strings/str_cat.h"
#include "client/cpp/src/buffers.h"
#include "client/cpp/src/event_loop.h"
#include "subgate/v1/pubsub.pb.h"
#include "wire/error.h"
#include "wire/text.h"

namespace subgate::client {
namespace {

std::shared_ptr<grpc::Channel> CreateChannel(
    const ClientOptions& options, const std::shared_ptr<grpc::ChannelCredentials>& credentials) {
  grpc::ChannelArguments arguments;
  // Otherwise all clients of one address would share a connection.
  arguments.SetInt(GRPC_ARG_USE_LOCAL_SUBCHANNEL_POOL, 1);
  // The library does its own retries. gRPC's would retain a copy of each write.
  arguments.SetInt(GRPC_ARG_ENABLE_RETRIES, 0);
  arguments.SetInt(GRPC_ARG_ENABLE_HTTP_PROXY, 0);
  arguments.SetInt(GRPC_ARG_ENABLE_CHANNELZ, 0);
  arguments.SetInt(GRPC_ARG_INITIAL_RECONNECT_BACKOFF_MS, 100);
  arguments.SetInt(GRPC_ARG_MAX_RECONNECT_BACKOFF_MS, 2'000);
  arguments.SetInt(GRPC_ARG_KEEPALIVE_TIME_MS, 10'000);
  arguments.SetInt(GRPC_ARG_HTTP2_MAX_PINGS_WITHOUT_DATA, 0);
  // Without BDP probing, the flow control window stays at 64 KiB. The gateway then observes a slow
  // handler's progress and can rebalance its queue group, and received data is still in the CPU
  // cache when it is handled.
  arguments.SetInt(GRPC_ARG_HTTP2_BDP_PROBE, options.large_window ? 1 : 0);
  arguments.SetInt(GRPC_ARG_HTTP2_MAX_FRAME_SIZE, 4 << 20);
  arguments.SetMaxReceiveMessageSize(-1);
  if (options.tls && !options.tls->server_name.empty()) {
    arguments.SetSslTargetNameOverride(options.tls->server_name);
  }
  return grpc::CreateCustomChannel(options.address, credentials, arguments);
}

gpr_timespec ComputeGrpcDeadline(absl::Duration timeout) {
  if (timeout > absl::Hours(24 * 36'500)) return gpr_inf_future(GPR_CLOCK_MONOTONIC);
  if (timeout <= absl::ZeroDuration()) return gpr_inf_past(GPR_CLOCK_MONOTONIC);
  return gpr_time_add(gpr_now(GPR_CLOCK_MONOTONIC),
                      gpr_time_from_micros(absl::ToInt64Microseconds(timeout), GPR_TIMESPAN));
}

}  // namespace

absl::StatusOr<std::shared_ptr<Connection>> Connection::Open(ClientOptions options) {
  if (options.address.empty()) {
    return MakeInvalidArgumentError("address is empty; expected HOST:PORT or unix:PATH");
  }
  if (std::min({options.timeout, options.retry_timeout, options.heartbeat_timeout}) <=
      absl::ZeroDuration()) {
    return MakeInvalidArgumentError(
        "timeout, retry_timeout and heartbeat_timeout must be positive");
  }
  GetSharedQueue();  // The pool's threads also drive connection attempts.
  const auto credentials = CreateChannelCredentials(options.tls);
  if (!credentials.ok()) return credentials.status();
  std::shared_ptr<Connection> connection(new Connection(std::move(options), *credentials));
  absl::Status status = connection->token_.Load();
  if (status.ok()) status = connection->ProbeGateway();
  if (!status.ok()) return status;
  return connection;
}

Connection::Connection(ClientOptions options,
                       const std::shared_ptr<grpc::ChannelCredentials>& credentials)
    : options_(std::move(options)), token_(options_), stub_(CreateChannel(options_, credentials)) {}

absl::Status Connection::ProbeGateway() {
  const auto context = CreateContext(options_.timeout);
  context->set_wait_for_ready(false);
  absl::Status status = Call(*context, "/grpc.health.v1.Health/Check", {}).status();
  if (absl::IsDeadlineExceeded(status)) return MakeUnreachableError(options_.timeout);
  // Any response proves connectivity. A proxy may not forward health checks.
  if (status.ok() || absl::IsUnimplemented(status) || absl::IsPermissionDenied(status)) return {};
  if (absl::IsUnauthenticated(status)) return status;
  // gRPC's error message ends with the cause, such as "Connection refused".
  std::string_view cause = wire::ToStd(status.message());
  if (const size_t colon = cause.rfind(": "); colon != std::string_view::npos) {
    cause.remove_prefix(colon + 2);
  }
  return absl::UnavailableError(
      absl::StrCat("cannot reach a gateway at ", wire::Quote(options_.address), " (",
                   wire::ToAbsl(cause), "); check that subgate-server is running there",
                   options_.tls ? " with TLS, and that each side trusts the other's certificate"
                                : ", and whether it needs TLS"));
}

std::unique_ptr<grpc::ClientContext> Connection::CreateContext(absl::Duration timeout) {
  auto context = std::make_unique<grpc::ClientContext>();
  context->set_wait_for_ready(true);
  context->set_deadline(ComputeGrpcDeadline(timeout));
  if (const std::string token = token_.Get(); !token.empty()) {
    context->AddMetadata("authorization", "Bearer " + token);
  }
  return context;
}

absl::StatusOr<std::string> Connection::Call(const std::string& method, const grpc::Slice& request,
                                             absl::Duration timeout) {
  return Call(*CreateContext(timeout), method, request);
}

absl::StatusOr<std::string> Connection::Call(grpc::ClientContext& context,
                                             const std::string& method,
                                             const grpc::Slice& request) {
  PrepareToBlock();
  EventQueue events;
  grpc::ByteBuffer response;
  grpc::Status status;
  Event finished([](bool) {});
  const auto call =
      stub_.PrepareUnaryCall(&context, method, grpc::ByteBuffer(&request, 1), &events.queue());
  call->StartCall();
  call->Finish(&response, &status, finished.Arm(nullptr));
  events.Next().Dispatch();
  if (!status.ok()) return ConvertStatus(status, context);
  return Flatten(response);
}

absl::Status Connection::ConvertStatus(const grpc::Status& status,
                                       const grpc::ClientContext& context) const {
  const auto code = static_cast<absl::StatusCode>(status.error_code());
  if (status.ok()) return absl::OkStatus();
  const auto& trailers = context.GetServerTrailingMetadata();
  if (const auto reason = trailers.find(wire::kReasonTrailer); reason != trailers.end()) {
    return wire::WithReason({code, status.error_message()},
                            {reason->second.data(), reason->second.size()});
  }
  // Errors that gRPC generates do not identify the peer.
  return {code, absl::StrCat("the call to the gateway at ", wire::Quote(options_.address),
                             " failed: ", status.error_message())};
}

absl::Status Connection::MakeUnreachableError(absl::Duration timeout) const {
  return absl::UnavailableError(
      absl::StrCat("the gateway at ", wire::Quote(options_.address), " did not respond within ",
                   absl::FormatDuration(timeout), "; check that it is running and reachable"));
}

void Connection::ReportError(const absl::Status& status) const {
  if (options_.on_error) return options_.on_error(status);
  std::fprintf(stderr, "subgate: %s\n", std::string(status.message()).c_str());
}

absl::Status Connection::ReportException(const char* description) const {
  absl::Status status = absl::InternalError("a handler threw " + wire::Quote(description));
  ReportError(status);
  return status;
}

absl::Status MakeInvalidArgumentError(const std::string& message) {
  return wire::Error(wire::Reason::kInvalidArgument, message);
}

absl::Status MakeClientClosedError() { return absl::CancelledError("the client has been closed"); }

bool IsTransient(const absl::Status& status) {
  switch (status.code()) {
    case absl::StatusCode::kUnavailable:
    case absl::StatusCode::kCancelled:
    case absl::StatusCode::kAborted:
    // Proxies end long streams with these.
    case absl::StatusCode::kDeadlineExceeded:
    case absl::StatusCode::kInternal:
    case absl::StatusCode::kUnknown:
      return true;
    default:
      return false;
  }
}

absl::Status DecodeItemError(std::string_view encoded) {
  v1::ItemError error;
  if (!error.ParseFromArray(encoded.data(), static_cast<int>(encoded.size())) ||
      error.code() == 0) {
    return absl::UnknownError("cannot parse the ItemError from the gateway");
  }
  return wire::WithReason({static_cast<absl::StatusCode>(error.code()), error.message()},
                          error.reason());
}

absl::Duration ComputeBackoff(int failure_count) {
  thread_local absl::InsecureBitGen random;
  return std::min(absl::Milliseconds(25 << std::clamp(failure_count, 1, 7)), absl::Seconds(2)) *
         absl::Uniform(random, 0.5, 1.0);
}

}  // namespace subgate::client
