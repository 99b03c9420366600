// The event loop that runs gRPC calls.
#pragma once

#include <grpcpp/alarm.h>
#include <grpcpp/completion_queue.h>

#include <memory>
#include <thread>
#include <vector>

#include "server/frontends/grpc/thread_scaler.h"
#include "server/util/mutex.h"

namespace subgate {

class Call;

// Every tag on the completion queue points to one of these.
class CompletionTag {
 public:
  virtual void OnComplete(bool ok) = 0;

 protected:
  ~CompletionTag() = default;
};

// One completion queue and its threads, of which ThreadScaler activates as few as the load
// requires. Thread-safe.
class CompletionQueueLoop final : private CompletionTag {
 public:
  CompletionQueueLoop(std::unique_ptr<grpc::ServerCompletionQueue> queue, int thread_count);
  // All calls must have been destroyed.
  ~CompletionQueueLoop();

  grpc::ServerCompletionQueue* queue() { return queue_.get(); }
  // Returns true on a thread of any loop.
  static bool IsLoopThread();

  // Wakes `call` on a thread of the loop. If the caller is such a thread, it first handles the
  // events that are ready, so that their results share one write. This batches by load, without a
  // timer.
  void DeferWake(std::shared_ptr<Call> call);

  // These hints have no effect outside a loop thread.
  // Reports the size of a request. Large input ends the deferral of wakes early.
  static void CountInputBytes(size_t bytes);
  // Reports that a peer will probably respond to the next write at once, which enables
  // busy-polling.
  static void ExpectPromptResponse();

 private:
  void RunThread(int thread_index);
  // Handles events while the thread is active. Returns false once the queue is shut down.
  bool HandleEvents(int thread_index);
  // Runs when `alarm_` fires.
  void OnComplete(bool ok) override;

  const std::unique_ptr<grpc::ServerCompletionQueue> queue_;
  const bool may_busy_poll_;  // On a single core, polling would keep the peer from responding.
  Mutex mutex_;
  // The calls that threads outside the loop have woken. `alarm_` is set while there are any.
  std::vector<std::shared_ptr<Call>> external_wakes_ ABSL_GUARDED_BY(mutex_);
  grpc::Alarm alarm_ ABSL_GUARDED_BY(mutex_);
  ThreadScaler scaler_;
  std::vector<std::thread> threads_;
};

}  // namespace subgate
