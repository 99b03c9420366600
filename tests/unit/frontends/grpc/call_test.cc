// The Call state machine, on a real gRPC server with an in-process channel.
#include "server/frontends/grpc/call.h"

#include <gmock/gmock.h>
#include <grpcpp/grpcpp.h>
#include <grpcpp/impl/client_unary_call.h>
#include <grpcpp/support/sync_stream.h>
#include <gtest/gtest.h>

#include <condition_variable>
#include <future>
#include <mutex>
#include <thread>

#include "server/frontends/grpc/duplex_call.h"
#include "server/frontends/grpc/unary_call.h"
#include "tests/support/temporary_broker.h"
#include "wire/error.h"
#include "wire/fields.h"

namespace subgate {
namespace {

using ::testing::ElementsAre;
using RpcMethod = grpc::internal::RpcMethod;

constexpr std::chrono::seconds kTestTimeout{60};

// Records the hooks that the calls run, and the functions that complete their requests.
class HookRecorder {
 public:
  void RecordHook(std::string name, std::function<void()> complete = {}) {
    const std::scoped_lock lock(mutex_);
    hooks_.push_back(std::move(name));
    if (complete) completions_.push_back(std::move(complete));
    changed_.notify_all();
  }

  std::vector<std::string> WaitForHooks(size_t count) {
    std::unique_lock lock(mutex_);
    EXPECT_TRUE(changed_.wait_for(lock, kTestTimeout, [&] { return hooks_.size() >= count; }));
    return hooks_;
  }

  // Completes, on the calling thread, the deferred request with this index.
  void CompleteRequest(size_t index) {
    std::unique_lock lock(mutex_);
    ASSERT_TRUE(changed_.wait_for(lock, kTestTimeout, [&] { return completions_.size() > index; }));
    const std::function<void()> complete = completions_[index];
    lock.unlock();
    complete();
  }

 private:
  std::mutex mutex_;
  std::condition_variable changed_;
  std::vector<std::string> hooks_;
  std::vector<std::function<void()>> completions_;
};

// Echoes the request. It fails "fail", and leaves "defer" to HookRecorder::CompleteRequest().
class EchoUnaryCall final : public UnaryCall {
 public:
  EchoUnaryCall(MethodState& method, HookRecorder& recorder)
      : UnaryCall(method), recorder_(recorder) {}

 private:
  absl::Status HandleRequest(Bytes request) override {
    const std::string text(request.view());
    const auto complete = [weak_self = GetWeakPtr(this), text] {
      if (const auto self = weak_self.lock()) self->SendResponse(text);
    };
    if (text == "defer") {
      recorder_.RecordHook(text, complete);
      return absl::OkStatus();
    }
    recorder_.RecordHook(text);
    if (text == "fail") return wire::Error(wire::Reason::kNoReceiver, "failed");
    complete();
    return absl::OkStatus();
  }

  void OnClose() override { recorder_.RecordHook("close"); }

  HookRecorder& recorder_;
};

// Echoes each request as an item when HookRecorder::CompleteRequest() is called. It fails "fail",
// and applies backpressure while "pause" is incomplete.
class EchoDuplexCall final : public DuplexCall {
 public:
  EchoDuplexCall(MethodState& method, HookRecorder& recorder)
      : DuplexCall(method), recorder_(recorder) {}

 private:
  absl::Status HandleRequest(Bytes request) override {
    const std::string text(request.view());
    if (text == "fail") {
      recorder_.RecordHook(text);
      return wire::Error(wire::Reason::kMalformedRequest, "failed");
    }
    bool was_paused = false;
    {
      const Lock lock(mutex_);
      ++pending_count_;
      was_paused = paused_;
      paused_ = text == "pause";
    }
    recorder_.RecordHook(was_paused ? "read while paused" : text,
                         [weak_self = GetWeakPtr(this), text] {
                           if (const auto self = weak_self.lock()) self->AddResult(text);
                         });
    return absl::OkStatus();
  }

  void AddResult(const std::string& text) {
    {
      const Lock lock(mutex_);
      wire::WriteRaw(responses_.AppendItem(text.size()), text);
      --pending_count_;
      if (text == "pause") paused_ = false;
    }
    WakeInline();
  }

  bool CanReadMore() const ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) override { return !paused_; }
  bool HasPendingResults() const ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) override {
    return pending_count_ > 0;
  }
  void OnClose() override { recorder_.RecordHook("close"); }

  HookRecorder& recorder_;
  int pending_count_ ABSL_GUARDED_BY(mutex_) = 0;
  bool paused_ ABSL_GUARDED_BY(mutex_) = false;
};

std::string BufferToString(const grpc::ByteBuffer& buffer) {
  grpc::Slice slice;
  if (!buffer.DumpToSingleSlice(&slice).ok()) return "";
  return {slice.begin(), slice.end()};
}

class CallTest : public ::testing::Test {
 protected:
  using Stream = grpc::ClientReaderWriter<grpc::ByteBuffer, grpc::ByteBuffer>;

  CallTest() {
    grpc::ServerBuilder builder;
    registry_.RegisterMethods(
        {MakeEchoMethod<EchoUnaryCall>("Unary"), MakeEchoMethod<EchoDuplexCall>("Duplex")},
        builder);
    std::unique_ptr<grpc::ServerCompletionQueue> queue = builder.AddCompletionQueue();
    server_ = builder.BuildAndStart();
    loop_ = std::make_unique<CompletionQueueLoop>(std::move(queue), 2);
    registry_.StartAccepting(*loop_);
    channel_ = server_->InProcessChannel({});
    context_.set_deadline(std::chrono::system_clock::now() + kTestTimeout);
  }

  // Blocks forever if a Call has leaked.
  ~CallTest() override {
    registry_.StopAccepting();
    server_->Shutdown(std::chrono::system_clock::now());
    registry_.WaitUntilEmpty();
    server_.reset();
  }

  template <typename CallType>
  Method MakeEchoMethod(const char* name) {
    return {"Test", name, CallType::kMethodType, MethodRole::kSender,
            [this](MethodState& method) { return std::make_shared<CallType>(method, recorder_); }};
  }

  // Returns the response, or the reason of the error or, without a reason, its numeric code.
  std::string CallUnary(const std::string& request, grpc::ClientContext& context) {
    grpc::ByteBuffer response;
    const grpc::Status status =
        grpc::internal::BlockingUnaryCall(channel_.get(), {"/Test/Unary", RpcMethod::NORMAL_RPC},
                                          &context, MoveToBuffer(request), &response);
    return status.ok() ? BufferToString(response) : DescribeStatus(status, context);
  }
  std::string CallUnary(const std::string& request) {
    grpc::ClientContext context;
    return CallUnary(request, context);
  }
  std::future<std::string> StartDeferredCall() {
    return std::async(std::launch::async, [this] { return CallUnary("defer"); });
  }

  std::unique_ptr<Stream> OpenStream() {
    using Factory = grpc::internal::ClientReaderWriterFactory<grpc::ByteBuffer, grpc::ByteBuffer>;
    return std::unique_ptr<Stream>(
        Factory::Create(channel_.get(), {"/Test/Duplex", RpcMethod::BIDI_STREAMING}, &context_));
  }
  static void WriteRequest(Stream& stream, const std::string& request) {
    EXPECT_TRUE(stream.Write(MoveToBuffer(request)));
  }
  // Returns the remaining items of `stream`, followed by its status.
  std::vector<std::string> ReadToEnd(Stream& stream) {
    std::vector<std::string> items;
    for (grpc::ByteBuffer buffer; stream.Read(&buffer);) {
      const std::string response = BufferToString(buffer);
      wire::FieldReader reader(response);
      for (wire::Field field; reader.Next(field);) items.emplace_back(field.bytes);
    }
    const grpc::Status status = stream.Finish();
    items.push_back(status.ok() ? "OK" : DescribeStatus(status, context_));
    return items;
  }

  static std::string DescribeStatus(const grpc::Status& status, grpc::ClientContext& context) {
    const auto& trailers = context.GetServerTrailingMetadata();
    const auto reason = trailers.find(wire::kReasonTrailer);
    if (reason == trailers.end()) return std::to_string(status.error_code());
    return {reason->second.data(), reason->second.size()};
  }

  testing::TemporaryBroker backend_;
  const std::shared_ptr<Authenticator> authenticator_ =
      Authenticator::Create({}, backend_.broker(), backend_.environment());
  HookRecorder recorder_;
  const std::unique_ptr<FrontendContext> frontend_ = std::make_unique<FrontendContext>(
      GrpcOptions{.max_calls = 8}, *authenticator_, backend_.broker(), backend_.environment());
  CallRegistry registry_{*frontend_};
  std::unique_ptr<CompletionQueueLoop> loop_;
  std::unique_ptr<grpc::Server> server_;
  std::shared_ptr<grpc::Channel> channel_;
  grpc::ClientContext context_;
};

TEST_F(CallTest, UnaryCallRespondsOrFailsAndClosesOnce) {
  EXPECT_EQ(CallUnary("echo"), "echo");
  EXPECT_THAT(recorder_.WaitForHooks(2), ElementsAre("echo", "close"));
  EXPECT_EQ(CallUnary("fail"), "NO_RECEIVER");
  EXPECT_THAT(recorder_.WaitForHooks(4), ElementsAre("echo", "close", "fail", "close"));
}

// The response races with the return of HandleRequest(). There are more calls than Call objects
// that wait at first.
TEST_F(CallTest, UnaryResponseFromAnotherThreadIsNeverLost) {
  for (size_t i = 0; i < 200; ++i) {
    std::future<std::string> response = StartDeferredCall();
    recorder_.CompleteRequest(i);
    ASSERT_EQ(response.get(), "defer");
    recorder_.WaitForHooks(2 * (i + 1));
  }
}

TEST_F(CallTest, CancelledCallClosesAndIgnoresALateResponse) {
  auto response = std::async(std::launch::async, [&] { return CallUnary("defer", context_); });
  recorder_.WaitForHooks(1);
  context_.TryCancel();
  EXPECT_EQ(response.get(), std::to_string(grpc::StatusCode::CANCELLED));
  recorder_.WaitForHooks(2);
  recorder_.CompleteRequest(0);
  EXPECT_THAT(recorder_.WaitForHooks(2), ElementsAre("defer", "close"));
}

TEST_F(CallTest, UnauthenticatedCallNeverReachesItsHandler) {
  authenticator_->Update({.identities = {{.name = "ann", .tokens = {"token"}}}});
  EXPECT_EQ(CallUnary("echo"), "UNAUTHENTICATED");
  EXPECT_THAT(recorder_.WaitForHooks(1), ElementsAre("close"));
  context_.AddMetadata("authorization", "Bearer token");
  EXPECT_EQ(CallUnary("echo", context_), "echo");
}

TEST_F(CallTest, CallsOverMaxCallsAreRejected) {
  std::vector<std::future<std::string>> responses(8);
  for (auto& response : responses) response = StartDeferredCall();
  recorder_.WaitForHooks(8);
  EXPECT_EQ(registry_.CountOpenCalls(MethodRole::kSender), 8);
  EXPECT_EQ(CallUnary("echo"), "LIMIT_REACHED");
  for (size_t i = 0; i < 8; ++i) recorder_.CompleteRequest(i);
  for (auto& response : responses) EXPECT_EQ(response.get(), "defer");
}

TEST_F(CallTest, HalfClosedStreamEndsAfterItsPendingResults) {
  const auto stream = OpenStream();
  WriteRequest(*stream, "first");
  WriteRequest(*stream, "second");
  stream->WritesDone();
  recorder_.CompleteRequest(1);
  recorder_.CompleteRequest(0);
  EXPECT_THAT(ReadToEnd(*stream), ElementsAre("second", "first", "OK"));
}

TEST_F(CallTest, FailedRequestEndsTheStreamAfterEarlierResults) {
  const auto stream = OpenStream();
  WriteRequest(*stream, "first");
  WriteRequest(*stream, "fail");
  recorder_.WaitForHooks(2);
  recorder_.CompleteRequest(0);
  EXPECT_THAT(ReadToEnd(*stream), ElementsAre("first", "MALFORMED_REQUEST"));
}

TEST_F(CallTest, BackpressureSuspendsReading) {
  const auto stream = OpenStream();
  WriteRequest(*stream, "pause");
  // The in-process transport completes a write only when the server reads it.
  std::jthread writer([&] {
    WriteRequest(*stream, "next");
    stream->WritesDone();
  });
  // These round trips give the loop time to read the next request, if it is going to.
  for (int i = 0; i < 5; ++i) EXPECT_EQ(CallUnary("echo"), "echo");
  recorder_.CompleteRequest(0);
  recorder_.CompleteRequest(1);
  writer.join();
  EXPECT_THAT(ReadToEnd(*stream), ElementsAre("pause", "next", "OK"));
  EXPECT_THAT(recorder_.WaitForHooks(2), ::testing::Not(::testing::Contains("read while paused")));
}

TEST_F(CallTest, DrainEndsTheStreamAfterItsPendingResults) {
  const auto stream = OpenStream();
  WriteRequest(*stream, "first");
  recorder_.WaitForHooks(1);
  frontend_->drain.set_phase(DrainPhase::kRejecting);
  registry_.WakeOpenCalls();
  recorder_.CompleteRequest(0);
  EXPECT_THAT(ReadToEnd(*stream), ElementsAre("first", "DRAINING"));
}

TEST_F(CallTest, RevocationEndsTheStreamWithoutItsPendingResults) {
  const auto stream = OpenStream();
  WriteRequest(*stream, "first");
  recorder_.WaitForHooks(1);
  authenticator_->Update({.identities = {{.name = "ann"}}});
  registry_.WakeOpenCalls();
  EXPECT_THAT(ReadToEnd(*stream), ElementsAre("UNAUTHENTICATED"));
}

}  // namespace
}  // namespace subgate
