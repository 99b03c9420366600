// Measures the cost of gRPC alone: a server on one completion queue that returns an empty response
// to Publish and echoes Request. Usage: bench-echo ADDRESS
#include <grpcpp/server.h>
#include <grpcpp/server_builder.h>

#include "absl/synchronization/mutex.h"
#include "subgate/v1/pubsub.grpc.pb.h"

namespace subgate::bench {
namespace {

constexpr int kPendingCallCount = 1024;

using Service = v1::PubSubService::AsyncService;

struct Call {
  virtual ~Call() = default;
  virtual void Proceed() = 0;
};

void FillResponse(v1::PublishRequest&, v1::PublishResponse&) {}
void FillResponse(v1::RequestRequest& request, v1::RequestResponse& response) {
  response.mutable_message()->Swap(request.mutable_message());
}

template <typename Request, typename Response, auto Accept>
class UnaryCall final : public Call {
 public:
  UnaryCall(Service& service, grpc::ServerCompletionQueue& queue)
      : service_(service), queue_(queue) {
    (service.*Accept)(&context_, &request_, &writer_, &queue, &queue, static_cast<Call*>(this));
  }

  void Proceed() override {
    if (has_responded_) {
      delete this;
      return;
    }
    has_responded_ = true;
    new UnaryCall(service_, queue_);
    Response response;
    FillResponse(request_, response);
    writer_.Finish(response, grpc::Status::OK, static_cast<Call*>(this));
  }

 private:
  Service& service_;
  grpc::ServerCompletionQueue& queue_;
  grpc::ServerContext context_;
  Request request_;
  grpc::ServerAsyncResponseWriter<Response> writer_{&context_};
  bool has_responded_ = false;
};

void Serve(const char* address) {
  // As in subgate-server: Debian's abseil would check each of gRPC's locks for cycles.
  absl::SetMutexDeadlockDetectionMode(absl::OnDeadlockCycle::kIgnore);
  Service service;
  grpc::ServerBuilder builder;
  builder.AddListeningPort(address, grpc::InsecureServerCredentials()).RegisterService(&service);
  const auto queue = builder.AddCompletionQueue();
  const auto server = builder.BuildAndStart();
  if (server == nullptr) return;
  for (int i = 0; i < kPendingCallCount; ++i) {
    new UnaryCall<v1::PublishRequest, v1::PublishResponse, &Service::RequestPublish>(service,
                                                                                     *queue);
    new UnaryCall<v1::RequestRequest, v1::RequestResponse, &Service::RequestRequest>(service,
                                                                                     *queue);
  }
  void* tag = nullptr;
  for (bool ok = false; queue->Next(&tag, &ok);) static_cast<Call*>(tag)->Proceed();
}

}  // namespace
}  // namespace subgate::bench

int main(int argc, char** argv) {
  if (argc == 2) subgate::bench::Serve(argv[1]);
  return 1;
}
