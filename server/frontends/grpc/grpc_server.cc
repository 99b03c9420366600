#include "server/frontends/grpc/grpc_server.h"

#include <grpcpp/grpcpp.h>

#include <algorithm>
#include <climits>
#include <utility>

#include "server/frontends/grpc/admin_service.h"
#include "server/frontends/grpc/call_registry.h"
#include "server/frontends/grpc/completion_queue_loop.h"
#include "server/frontends/grpc/library_logs.h"
#include "server/frontends/grpc/listener.h"
#include "server/frontends/grpc/tls.h"
#include "server/util/check.h"
#include "server/util/status_macros.h"

namespace subgate {
namespace {

using ConnectionAcceptor = grpc::experimental::ExternalConnectionAcceptor;

constexpr int kFixedWindowBytes = 512 << 10;

void ConfigureTransport(grpc::ServerBuilder& builder, const GrpcOptions& options,
                        const Limits& limits) {
  builder.AddChannelArgument(GRPC_ARG_SERVER_HANDSHAKE_TIMEOUT_MS, 10'000);
  builder.AddChannelArgument(GRPC_ARG_HTTP2_MIN_RECV_PING_INTERVAL_WITHOUT_DATA_MS, 4'500);
  builder.AddChannelArgument(GRPC_ARG_KEEPALIVE_PERMIT_WITHOUT_CALLS, 1);
  // Detects subscribers whose host is unreachable.
  builder.AddChannelArgument(GRPC_ARG_KEEPALIVE_TIME_MS, 60'000);
  builder.AddChannelArgument(GRPC_ARG_HTTP2_MAX_PINGS_WITHOUT_DATA, 0);
  builder.AddChannelArgument(GRPC_ARG_ENABLE_CHANNELZ, 0);

  // This exceeds `limits`, so that a slightly oversized request gets the gateway's error, which
  // names the cause and leaves a stream open.
  const size_t max_request_bytes =
      2 * std::max(limits.max_batch_bytes, limits.max_message_bytes) + (1 << 20);
  builder.SetMaxReceiveMessageSize(static_cast<int>(std::min<size_t>(max_request_bytes, INT_MAX)));
  // gRPC checks that size only after it has decompressed the whole request.
  builder.SetCompressionAlgorithmSupportStatus(GRPC_COMPRESS_DEFLATE, false);
  builder.SetCompressionAlgorithmSupportStatus(GRPC_COMPRESS_GZIP, false);
  // The same limit as on the HTTP port. gRPC's default differs between its versions.
  builder.AddChannelArgument(GRPC_ARG_MAX_METADATA_SIZE, 16 << 10);

  if (options.window == Window::kFixed) {
    // Otherwise gRPC grows the window of a busy stream to 4 MiB or more, which it then buffers.
    builder.AddChannelArgument(GRPC_ARG_HTTP2_BDP_PROBE, 0);
    builder.AddChannelArgument(GRPC_ARG_HTTP2_STREAM_LOOKAHEAD_BYTES, kFixedWindowBytes);
    builder.AddChannelArgument(GRPC_ARG_HTTP2_MAX_FRAME_SIZE, 2 * kFixedWindowBytes);
  }
  // Above the quota, gRPC also cancels the calls of healthy clients, so ConnectionLimiter acts at a
  // lower threshold.
  grpc::ResourceQuota quota;
  quota.Resize(std::max(options.max_memory_bytes / 16 * 15, 2 * max_request_bytes));
  builder.SetResourceQuota(quota);
}

std::unique_ptr<ConnectionAcceptor> AddAcceptor(
    grpc::ServerBuilder& builder, std::shared_ptr<grpc::ServerCredentials> credentials) {
  return builder.experimental().AddExternalConnectionAcceptor(
      grpc::ServerBuilder::experimental_type::ExternalConnectionType::FROM_FD,
      std::move(credentials));
}

class GrpcServerImpl final : public GrpcServer {
 public:
  GrpcServerImpl(const GrpcOptions& options, Authenticator& authenticator, Broker& broker,
                 const Environment& environment)
      : frontend_(options, authenticator, broker, environment),
        registry_(frontend_),
        admin_scheduler_(AdminScheduler::Options()),
        listener_(std::make_unique<Listener>(options, frontend_.received_bytes, environment)),
        access_listener_(authenticator.AddChangeListener([this] { registry_.WakeOpenCalls(); })) {}

  ~GrpcServerImpl() override {
    access_listener_.Reset();
    listener_.reset();
    registry_.StopAccepting();
    if (server_ != nullptr) server_->Shutdown(std::chrono::system_clock::now());
    registry_.WaitUntilEmpty();
    server_.reset();
  }

  absl::Status Start(const AdminSources& sources) {
    const GrpcOptions& options = frontend_.options;
    for (const std::string& address : options.listen) {
      absl::StatusOr<std::string> bound_address = listener_->Listen(address);
      SUBGATE_RETURN_IF_ERROR(bound_address.status());
      addresses_.push_back(*std::move(bound_address));
    }
    CaptureLibraryLogs();
    grpc::ServerBuilder builder;
    ConfigureTransport(builder, options, frontend_.environment.limits);
    if (options.tls != nullptr) {
      absl::StatusOr<std::unique_ptr<ReloadableTlsCredentials>> tls =
          ReloadableTlsCredentials::Create(*options.tls);
      SUBGATE_RETURN_IF_ERROR(tls.status());
      tls_ = *std::move(tls);
      tls_acceptor_ = AddAcceptor(builder, tls_->credentials());
    }
    plaintext_acceptor_ = AddAcceptor(builder, grpc::InsecureServerCredentials());
    for (const auto get_methods : {GetPublishMethods, GetSubscribeMethods, GetRequestMethods,
                                   GetAckMethods, GetHealthMethods, GetReflectionMethods}) {
      registry_.RegisterMethods(get_methods(), builder);
    }
    registry_.RegisterMethods(
        GetAdminMethods(sources, frontend_.environment.clock, admin_scheduler_), builder);

    std::unique_ptr<grpc::ServerCompletionQueue> queue = builder.AddCompletionQueue();
    server_ = builder.BuildAndStart();
    loop_ = std::make_unique<CompletionQueueLoop>(std::move(queue), options.threads);
    if (server_ == nullptr) {
      return absl::InternalError("gRPC did not start; --log-level=debug shows the cause");
    }
    registry_.StartAccepting(*loop_);
    listener_->Start([this](int listen_descriptor, int descriptor, bool is_unix_socket) {
      ConnectionAcceptor::NewConnectionParameters parameters;
      parameters.listener_fd = listen_descriptor;
      parameters.fd = descriptor;
      const bool use_tls = tls_acceptor_ != nullptr && !is_unix_socket;
      (use_tls ? tls_acceptor_ : plaintext_acceptor_)->HandleNewConnection(&parameters);
    });
    return absl::OkStatus();
  }

  const std::vector<std::string>& addresses() const override { return addresses_; }

  absl::Status ReplaceTls(const TlsMaterial& material) override {
    SUBGATE_CHECK(tls_ != nullptr);
    return tls_->Replace(material);
  }

  void Drain(absl::Duration timeout) override { DrainCalls(registry_, timeout); }

 private:
  // Each member may use those declared before it.
  FrontendContext frontend_;
  CallRegistry registry_;
  AdminScheduler admin_scheduler_;
  std::unique_ptr<CompletionQueueLoop> loop_;
  std::unique_ptr<ReloadableTlsCredentials> tls_;
  std::unique_ptr<ConnectionAcceptor> plaintext_acceptor_;
  std::unique_ptr<ConnectionAcceptor> tls_acceptor_;
  std::unique_ptr<grpc::Server> server_;
  std::unique_ptr<Listener> listener_;
  std::vector<std::string> addresses_;
  ScopedHandle access_listener_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<GrpcServer>> GrpcServer::Start(const GrpcOptions& options,
                                                              Authenticator& authenticator,
                                                              Broker& broker,
                                                              const AdminSources& sources,
                                                              const Environment& environment) {
  auto server = std::make_unique<GrpcServerImpl>(options, authenticator, broker, environment);
  SUBGATE_RETURN_IF_ERROR(server->Start(sources));
  return server;
}

}  // namespace subgate
