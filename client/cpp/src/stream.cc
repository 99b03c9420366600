#include "client/cpp/src/stream.h"

#include <utility>

namespace subgate::client {
namespace {

// A call that stayed open this long counts as healthy and resets the backoff.
constexpr absl::Duration kMinHealthyDuration = absl::Seconds(1);

}  // namespace

Stream::Stream(std::shared_ptr<Connection> connection, const char* method,
               grpc::CompletionQueue& queue)
    : connection_(std::move(connection)), method_(method), queue_(queue) {}

void Stream::Open() {
  if (!closed()) return;
  cancelled_ = false;
  const absl::Duration delay = close_time_ + ComputeBackoff(failure_count_) - MonotonicTime::Now();
  if (delay <= absl::ZeroDuration()) return StartCall();
  state_ = State::kBackingOff;
  backoff_timer_.Start(delay, shared_from_this());
}

void Stream::Cancel() {
  cancelled_ = true;
  backoff_timer_.FireNow();
  if (context_ != nullptr) context_->TryCancel();
}

void Stream::Write(std::span<const grpc::Slice> request, bool last) {
  writing_ = true;
  // Write() reaches the socket synchronously, so let other threads fill the next batch meanwhile.
  RunUnlocked([&] {
    grpc::WriteOptions options;
    if (last) options.set_last_message();
    call_->Write(grpc::ByteBuffer(request.data(), request.size()), options,
                 write_event_.Arm(shared_from_this()));
  });
}

void Stream::ScheduleWrite() {
  if (!open()) return Open();
  if (!IsLoopThread() || &queue_ != &GetSharedQueue()) return OnWritable();
  flush_deferred_ = true;
  DeferFlush(shared_from_this());
}

void Stream::FlushDeferred() {
  const absl::MutexLock lock(&mutex_);
  flush_deferred_ = false;
  if (writable()) OnWritable();
  if (!read_deferred_) return;
  read_deferred_ = false;
  ReadNext();
}

void Stream::DeferRead() {
  read_deferred_ = true;
  if (flush_deferred_) return;
  flush_deferred_ = true;
  DeferFlush(shared_from_this());
}

void Stream::ReadNext() { call_->Read(&response_, read_event_.Arm(shared_from_this())); }

bool Stream::WaitForStateChange(MonotonicTime deadline) {
  PrepareToBlock();
  return state_changed_.Wait(mutex_, deadline);
}

void Stream::StartCall() {
  state_ = State::kStarting;
  context_ = connection_->CreateContext(absl::InfiniteDuration());
  call_ = connection_->stub().PrepareCall(context_.get(), method_, &queue_);
  call_->StartCall(start_event_.Arm(shared_from_this()));
}

// gRPC requires that no read or write is pending when Finish() is called.
void Stream::FinishCall() {
  state_ = State::kFinishing;
  if (!reading_ && !writing_) call_->Finish(&status_, finish_event_.Arm(shared_from_this()));
}

void Stream::HandleClosed(const absl::Status& status) {
  state_ = State::kClosed;
  close_time_ = MonotonicTime::Now();
  failure_count_ = close_time_ - open_time_ > kMinHealthyDuration ? 1 : failure_count_ + 1;
  open_time_ = MonotonicTime::InfiniteFuture();
  OnClosed(status);
  state_changed_.SignalAll();
}

void Stream::HandleBackoffElapsed() {
  const absl::MutexLock lock(&mutex_);
  backoff_timer_.MarkFired();
  if (!cancelled_) return StartCall();
  HandleClosed(absl::CancelledError("the call was cancelled"));
}

void Stream::HandleStarted(bool ok) {
  const absl::MutexLock lock(&mutex_);
  if (!ok) return FinishCall();
  state_ = State::kOpen;
  open_time_ = MonotonicTime::Now();
  reading_ = true;
  ReadNext();
  OnWritable();
}

void Stream::HandleRead(bool ok) {
  if (ok) {
    grpc::ByteBuffer response;
    response.Swap(&response_);
    return OnResponse(response);
  }
  const absl::MutexLock lock(&mutex_);
  reading_ = false;
  FinishCall();
}

void Stream::HandleWritten(bool ok) {
  const absl::MutexLock lock(&mutex_);
  writing_ = false;
  if (!ok || !open()) return FinishCall();
  OnWritable();
}

void Stream::HandleFinished() {
  const absl::MutexLock lock(&mutex_);
  const absl::Status status = connection_->ConvertStatus(status_, *context_);
  call_.reset();
  context_.reset();
  HandleClosed(status.ok() ? absl::UnavailableError("the gateway ended the stream") : status);
}

void Stream::HandleTimer() {
  const absl::MutexLock lock(&mutex_);
  timer_.MarkFired();
  OnTimer();
}

}  // namespace subgate::client
