// subgate through the stubs that protoc generates, one message at a time.
#include <grpcpp/create_channel.h>

#include <deque>
#include <thread>

#include "absl/strings/str_cat.h"
#include "absl/synchronization/notification.h"
#include "subgate/v1/pubsub.grpc.pb.h"
#include "tests/benchmarks/driver/connection.h"

namespace subgate::bench {
namespace {

using Stub = v1::PubSubService::Stub;
using Completion = std::function<void(bool ok)>;

constexpr size_t kCallsInFlight = 64;

void CheckGrpcStatus(const grpc::Status& status) {
  if (!status.ok()) Fail(status.error_message());
}

void FillMessage(v1::Message& message, std::string_view subject, std::string_view data) {
  message.mutable_subject()->assign(subject);
  message.mutable_data()->assign(data);
}

// Its tags are Completions, which one thread runs until the process ends.
grpc::CompletionQueue* GetSharedQueue() {
  static auto* const queue = [] {
    auto* created = new grpc::CompletionQueue;
    std::thread([created] {
      void* tag = nullptr;
      for (bool ok = false; created->Next(&tag, &ok);) (*static_cast<Completion*>(tag))(ok);
    }).detach();
    return created;
  }();
  return queue;
}

class Reader {
 public:
  Reader(Stub& stub, const v1::SubscribeRequest& request, const Handler& handler)
      : handler_(handler),
        stream_(stub.PrepareAsyncSubscribe(&context_, request, GetSharedQueue())) {
    stream_->StartCall(&on_read_);
    subscribed_.WaitForNotification();
  }

  ~Reader() {
    context_.TryCancel();
    ended_.WaitForNotification();
  }

 private:
  void OnRead(bool ok) {
    if (!ok) return stream_->Finish(&status_, &on_end_);
    if (response_.notice().kind() == v1::Notice::KIND_SUBSCRIBED) subscribed_.Notify();
    for (const v1::Message& message : response_.messages()) handler_(message.data());
    stream_->Read(&response_, &on_read_);
  }

  const Handler& handler_;
  grpc::ClientContext context_;
  const std::unique_ptr<grpc::ClientAsyncReader<v1::SubscribeResponse>> stream_;
  v1::SubscribeResponse response_;
  grpc::Status status_;
  absl::Notification subscribed_;
  absl::Notification ended_;
  Completion on_read_ = [this](bool ok) { OnRead(ok); };
  Completion on_end_ = [this](bool) {
    if (status_.error_code() != grpc::StatusCode::CANCELLED) CheckGrpcStatus(status_);
    ended_.Notify();
  };
};

class StubConnection : public Connection {
 public:
  explicit StubConnection(const Endpoint& endpoint) : stub_(OpenChannel(endpoint.port)) {}

  void Subscribe(std::span<const std::string> patterns, std::string_view queue_group,
                 const Handler& handler) override {
    v1::SubscribeRequest request;
    request.mutable_subjects()->Add(patterns.begin(), patterns.end());
    request.mutable_queue_group()->assign(queue_group);
    reader_ = std::make_unique<Reader>(stub_, request, handler);
  }

 protected:
  static std::shared_ptr<grpc::Channel> OpenChannel(int port) {
    grpc::ChannelArguments arguments;
    // Otherwise all of this process's channels would share one TCP connection.
    arguments.SetInt(GRPC_ARG_USE_LOCAL_SUBCHANNEL_POOL, 1);
    return grpc::CreateCustomChannel(absl::StrCat("ipv4:127.0.0.1:", port),
                                     grpc::InsecureChannelCredentials(), arguments);
  }

  Stub stub_;

 private:
  std::unique_ptr<Reader> reader_;
};

class StreamStubs final : public StubConnection {
 public:
  using StubConnection::StubConnection;
  ~StreamStubs() override { context_.TryCancel(); }

  void Publish(std::string_view subject, std::string_view data) override {
    if (!stream_) {
      stream_ = stub_.PublishStream(&context_);
      request_.add_messages();
    }
    FillMessage(*request_.mutable_messages(0), subject, data);
    if (!stream_->Write(request_)) Fail("the stream ended: " + stream_->Finish().error_message());
  }

 private:
  grpc::ClientContext context_;
  std::unique_ptr<grpc::ClientReaderWriter<v1::PublishStreamRequest, v1::PublishStreamResponse>>
      stream_;
  v1::PublishStreamRequest request_;
};

template <typename Response>
struct UnaryCall {
  grpc::ClientContext context;
  Response response;
  grpc::Status status;
};

struct RequestCall : UnaryCall<v1::RequestResponse> {
  Completion on_reply;
};

class UnaryStubs final : public StubConnection {
 public:
  explicit UnaryStubs(const Endpoint& endpoint) : StubConnection(endpoint), endpoint_(endpoint) {
    publish_.add_messages();
    while (publishers_.size() < endpoint.channels) {
      const std::shared_ptr<grpc::Channel> channel = OpenChannel(endpoint.port);
      // Connecting would outlast the warm-up.
      if (!channel->WaitForConnected(std::chrono::system_clock::now() + std::chrono::seconds(10))) {
        Fail("cannot connect");
      }
      publishers_.emplace_back(channel);
    }
  }

  void Publish(std::string_view subject, std::string_view data) override {
    if (in_flight_ == std::max(kCallsInFlight, publishers_.size())) FinishPublish();
    FillMessage(*publish_.mutable_messages(0), subject, data);
    auto* call = new UnaryCall<v1::PublishResponse>;
    publishers_[next_index_++ % publishers_.size()]
        .AsyncPublish(&call->context, publish_, &publishes_)
        ->Finish(&call->response, &call->status, call);
    ++in_flight_;
  }

  void Flush() override {
    while (in_flight_ > 0) FinishPublish();
  }

  // Only the requester's side is unary.
  void StartEchoResponder(const std::string& subject) override {
    responder_ = ConnectLibrary(endpoint_);
    responder_->StartEchoResponder(subject);
  }

  void SetReplyHandler(const Handler& handler) override { handler_ = &handler; }

  void Request(std::string_view subject, std::string_view data) override {
    FillMessage(*request_.mutable_message(), subject, data);
    auto* call = new RequestCall;
    call->on_reply = [this, call](bool) {
      const Handler& handler = *handler_;
      const std::unique_ptr<RequestCall> owned(call);  // It owns this lambda too.
      CheckGrpcStatus(owned->status);
      handler(owned->response.message().data());
    };
    stub_.AsyncRequest(&call->context, request_, GetSharedQueue())
        ->Finish(&call->response, &call->status, &call->on_reply);
  }

 private:
  void FinishPublish() {
    void* tag = nullptr;
    bool ok = false;
    publishes_.Next(&tag, &ok);
    const std::unique_ptr<UnaryCall<v1::PublishResponse>> call(
        static_cast<UnaryCall<v1::PublishResponse>*>(tag));
    CheckGrpcStatus(call->status);
    --in_flight_;
  }

  const Endpoint endpoint_;
  std::unique_ptr<Connection> responder_;

  v1::PublishRequest publish_;
  grpc::CompletionQueue publishes_;
  std::deque<Stub> publishers_;
  size_t next_index_ = 0;
  size_t in_flight_ = 0;

  v1::RequestRequest request_;
  const Handler* handler_ = nullptr;
};

}  // namespace

std::unique_ptr<Connection> ConnectStreamStubs(const Endpoint& endpoint) {
  return std::make_unique<StreamStubs>(endpoint);
}

std::unique_ptr<Connection> ConnectUnaryStubs(const Endpoint& endpoint) {
  return std::make_unique<UnaryStubs>(endpoint);
}

}  // namespace subgate::bench
