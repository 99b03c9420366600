// The base class of the client's streaming calls. A stream can be reopened after it has closed.
#pragma once

#include <grpcpp/generic/generic_stub.h>

#include <cstdint>
#include <memory>
#include <span>

#include "absl/synchronization/mutex.h"
#include "client/cpp/src/connection.h"
#include "client/cpp/src/event_loop.h"
#include "client/cpp/src/monotonic_time.h"
#include "client/cpp/src/timer.h"

namespace subgate::client {

// Each effective Open() results in one OnClosed(), and the stream keeps itself alive until then.
// User code is never called while `mutex_` is held.
class Stream : public DeferredWriter,
               public EventOwner,
               public std::enable_shared_from_this<Stream> {
 protected:
  Stream(std::shared_ptr<Connection> connection, const char* method,
         grpc::CompletionQueue& queue = GetSharedQueue());

  // Does nothing unless closed(). Backs off if the previous call failed, then waits for a
  // connection with no timeout.
  void Open() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void Cancel() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  bool closed() const ABSL_SHARED_LOCKS_REQUIRED(mutex_) { return state_ == State::kClosed; }
  bool open() const ABSL_SHARED_LOCKS_REQUIRED(mutex_) { return state_ == State::kOpen; }
  bool writable() const ABSL_SHARED_LOCKS_REQUIRED(mutex_) { return open() && !writing_; }

  // Requires writable(). Releases `mutex_` during the write.
  void Write(std::span<const grpc::Slice> request, bool last = false)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  // Schedules OnWritable(), which may run before this returns.
  void RequestWrite() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    if (!flush_deferred_ && !writing_) ScheduleWrite();
  }

  // Must be called once per OnResponse(). Until then, neither OnResponse() nor OnClosed() runs.
  // Write first if possible: gRPC sends a window update for each read, which costs a packet unless
  // it is coalesced with a write.
  void ReadNext();
  // Calls ReadNext() after the current event's deferred writes, or earlier if its handler is slow.
  void DeferRead() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  // Schedules one OnTimer(), unless one is already scheduled.
  void StartTimer(absl::Duration delay) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    if (!timer_.running()) timer_.Start(delay, shared_from_this());
  }
  // Makes a scheduled OnTimer() run immediately.
  void FireTimerNow() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) { timer_.FireNow(); }
  bool timer_running() const ABSL_SHARED_LOCKS_REQUIRED(mutex_) { return timer_.running(); }

  // Waits for `state_changed_`, and may wake spuriously. Returns false if `deadline` has passed.
  bool WaitForStateChange(MonotonicTime deadline = MonotonicTime::InfiniteFuture())
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  // The first three may temporarily release `mutex_`.
  virtual void OnWritable() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) = 0;
  virtual void OnClosed(const absl::Status& status) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) = 0;
  virtual void OnTimer() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) = 0;
  virtual void OnResponse(grpc::ByteBuffer& response) ABSL_LOCKS_EXCLUDED(mutex_) = 0;

  // Releases `mutex_` while it calls `function`.
  template <typename Function>
  void RunUnlocked(Function&& function) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    mutex_.Unlock();
    function();
    mutex_.Lock();
  }

  const std::shared_ptr<Connection> connection_;
  absl::Mutex mutex_;
  MonotonicCondVar state_changed_;

 private:
  enum class State : uint8_t { kClosed, kBackingOff, kStarting, kOpen, kFinishing };

  void FlushDeferred() final;
  void ScheduleWrite() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void StartCall() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void FinishCall() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void HandleClosed(const absl::Status& status) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void HandleBackoffElapsed();
  void HandleStarted(bool ok);
  void HandleRead(bool ok);
  void HandleWritten(bool ok);
  void HandleFinished();
  void HandleTimer();

  const char* const method_;
  grpc::CompletionQueue& queue_;

  State state_ ABSL_GUARDED_BY(mutex_) = State::kClosed;
  bool writing_ ABSL_GUARDED_BY(mutex_) = false;
  bool flush_deferred_ ABSL_GUARDED_BY(mutex_) = false;
  bool read_deferred_ ABSL_GUARDED_BY(mutex_) = false;
  bool cancelled_ ABSL_GUARDED_BY(mutex_) = false;
  bool reading_ ABSL_GUARDED_BY(mutex_) = false;
  int failure_count_ ABSL_GUARDED_BY(mutex_) = 0;
  MonotonicTime open_time_ ABSL_GUARDED_BY(mutex_) = MonotonicTime::InfiniteFuture();
  MonotonicTime close_time_ ABSL_GUARDED_BY(mutex_) = MonotonicTime::InfinitePast();
  Timer backoff_timer_ ABSL_GUARDED_BY(mutex_){queue_, [this](bool) { HandleBackoffElapsed(); }};
  Timer timer_ ABSL_GUARDED_BY(mutex_){queue_, [this](bool) { HandleTimer(); }};

  // These are modified only while no operation is pending.
  std::unique_ptr<grpc::ClientContext> context_;
  std::unique_ptr<grpc::GenericClientAsyncReaderWriter> call_;
  grpc::ByteBuffer response_;
  grpc::Status status_;

  Event start_event_{[this](bool ok) { HandleStarted(ok); }};
  Event read_event_{[this](bool ok) { HandleRead(ok); }};
  Event write_event_{[this](bool ok) { HandleWritten(ok); }};
  Event finish_event_{[this](bool) { HandleFinished(); }};
};

}  // namespace subgate::client
