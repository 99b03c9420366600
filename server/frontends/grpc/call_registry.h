// Creates the Call objects of a gRPC server and tracks them until they are destroyed.
#pragma once

#include <grpcpp/server_builder.h>

#include <condition_variable>
#include <cstdint>
#include <deque>
#include <set>
#include <string>
#include <vector>

#include "absl/container/flat_hash_set.h"
#include "server/frontends/grpc/frontend_context.h"
#include "server/frontends/grpc/method.h"
#include "server/util/mutex.h"

namespace subgate {

class CompletionQueueLoop;

// Thread-safe after StartAccepting().
class CallRegistry {
 public:
  explicit CallRegistry(FrontendContext& frontend) : frontend_(frontend) {}

  FrontendContext& frontend() const { return frontend_; }
  CompletionQueueLoop& loop() const { return *loop_; }

  void RegisterMethods(std::vector<Method> methods, grpc::ServerBuilder& builder);
  std::set<std::string> GetServiceNames() const;

  // Accepts calls of all methods on `loop`. The server must have started.
  void StartAccepting(CompletionQueueLoop& loop);
  void StopAccepting();
  // Blocks until every Call is destroyed, including those that wait to be accepted.
  void WaitUntilEmpty();

  // Makes each open call re-evaluate its state, such as the drain phase and its permissions.
  void WakeOpenCalls();
  int CountOpenCalls(MethodRole role) const;

 private:
  friend class Call;

  // Creates a Call that waits for the next call of `method`, unless StopAccepting() was called.
  void AcceptNextCall(MethodState& method);
  void OnCallOpened(Call& call);
  void OnCallClosed(Call& call);
  void OnCallDestroyed();

  FrontendContext& frontend_;
  CompletionQueueLoop* loop_ = nullptr;
  std::deque<MethodState> methods_;

  Mutex mutex_;
  std::condition_variable_any became_empty_;
  absl::flat_hash_set<Call*> open_calls_ ABSL_GUARDED_BY(mutex_);
  int64_t call_object_count_ ABSL_GUARDED_BY(mutex_) = 0;
  bool accepting_ ABSL_GUARDED_BY(mutex_) = true;
};

}  // namespace subgate
