// The state machine that all gRPC calls share: acceptance, authentication, event dispatch and
// lifetime.
#pragma once

#include <grpcpp/server_context.h>
#include <grpcpp/support/byte_buffer.h>

#include <array>
#include <atomic>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>

#include "server/frontends/grpc/call_registry.h"
#include "server/frontends/grpc/completion_queue_loop.h"

namespace subgate {

// A call is a strand: one thread at a time runs its hooks. The thread that posts an event handles
// it, unless another thread is running the call, which then handles that event too. The hooks
// therefore hold no lock when they call the broker, and the broker may wake the call from inside
// them.
//
//   waiting -> running -> finishing (after PrepareFinish()) -> closed
//                  \------------- cancelled ------------------^
//
// A call owns itself until no gRPC operation is in flight. Callbacks hold it by a weak pointer.
class Call : public std::enable_shared_from_this<Call> {
 public:
  virtual ~Call() = default;
  Call(const Call&) = delete;
  Call& operator=(const Call&) = delete;

  // Schedules Advance() on a thread of the loop. Thread-safe.
  void Wake();
  // Like Wake(), but a thread outside the loop runs the call inline, which saves a thread switch.
  // The call may then use the broker on this thread.
  void WakeInline();
  // Thread-safe.
  void Cancel() { context_.TryCancel(); }

 protected:
  // At most one operation of each kind is in flight.
  enum Operation : uint8_t { kAccept, kRead, kWrite, kFinish, kClose, kOperationCount };

  explicit Call(MethodState& method);

  // Must call RequestCall() with the subclass's stream.
  virtual void Accept() = 0;
  // Runs once the call is accepted and authenticated.
  virtual void OnStart() = 0;
  // Sends the final status, which it must get from PrepareFinish(). No write is in flight.
  virtual void Finish(const absl::Status& status) = 0;
  // `ok` is false once the client has closed its side of the stream.
  virtual void OnReadDone(bool /*ok*/) {}
  virtual void OnWriteDone() {}
  // Starts the next operations. Runs after each hook above and after Wake(), until the call is
  // finishing or closed. `woken` is true after Wake(): the loop has then handled the events that
  // were ready, so a write now carries all of their results.
  virtual void Advance(bool woken) = 0;
  // Runs once, when the call has finished or was cancelled. Releases the broker's objects.
  virtual void OnClose() {}

  // As MethodState::RequestCall().
  void RequestCall(grpc::ByteBuffer* request,
                   grpc::internal::ServerAsyncStreamingInterface& stream);
  // Marks `operation` as in flight and returns its completion queue tag.
  void* StartOperation(Operation operation);
  bool IsInFlight(Operation operation) const { return (in_flight_mask_ & (1U << operation)) != 0; }
  // Converts `status` for the gRPC Finish() that follows. Only OnClose() runs after this.
  grpc::Status PrepareFinish(const absl::Status& status);

  // Moves a request out of the buffer that gRPC read it into, and counts it as received.
  Bytes ConsumeRequest(grpc::ByteBuffer& buffer);
  // Returns a function that calls Wake() if the call still exists.
  std::function<void()> MakeWaker();
  template <typename Derived>
  std::weak_ptr<Derived> GetWeakPtr(Derived* self) {
    return std::shared_ptr<Derived>(shared_from_this(), self);
  }

  CallRegistry& registry() const { return *registry_; }
  FrontendContext& frontend() const { return frontend_; }
  const Environment& environment() const { return frontend_.environment; }
  Clock& clock() const { return frontend_.environment.clock; }
  grpc::ServerContext& context() { return context_; }
  // Set before OnStart(), if the method requires authentication.
  const std::shared_ptr<Principal>& principal() const { return principal_; }

 private:
  friend class CallRegistry;
  friend class CompletionQueueLoop;

  struct OperationTag final : CompletionTag {
    void OnComplete(bool ok) override;
    Call* call = nullptr;
    Operation operation = kAccept;
  };
  struct DestructionNotifier {
    void operator()(CallRegistry* registry) const { registry->OnCallDestroyed(); }
  };

  void StartAccepting();
  void RunDeferredWake();
  void PostEvents(uint32_t events);
  void HandleEvents(uint32_t events);
  bool IsRunning() const { return accepted_ && !closed_ && !final_code_; }
  void OnAccepted();
  absl::Status CheckCallLimit(int open_call_count) const;
  absl::Status Authenticate();
  void Close();

  MethodState& method_;
  FrontendContext& frontend_;
  // Declared before `context_`, so that the registry is notified after that is destroyed.
  const std::unique_ptr<CallRegistry, DestructionNotifier> registry_;
  grpc::ServerContext context_;
  std::array<OperationTag, kOperationCount> tags_;
  std::atomic<uint32_t> pending_events_ = 0;
  std::atomic<bool> wake_scheduled_ = false;

  // Only the thread that runs the strand uses the members below.
  std::shared_ptr<Call> self_;
  std::shared_ptr<Principal> principal_;
  std::optional<uint16_t> peer_port_;
  uint32_t in_flight_mask_ = 0;
  bool accepted_ = false;
  bool closed_ = false;
  std::optional<absl::StatusCode> final_code_;  // Set by PrepareFinish().
  absl::Time start_time_;
};

}  // namespace subgate
