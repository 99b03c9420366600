// The base class of bidirectional streams on which the client sends batches and receives result
// items. It implements their flow control.
#pragma once

#include <grpcpp/support/async_stream.h>

#include <chrono>
#include <optional>

#include "server/frontends/grpc/call.h"
#include "server/frontends/grpc/response_buffer.h"
#include "server/util/mutex.h"

namespace subgate {

class DuplexCall : public Call {
 public:
  static constexpr MethodType kMethodType = MethodType::kBidiStream;

  explicit DuplexCall(MethodState& method);

 protected:
  // Processes one request. An error ends the stream after the earlier results are written.
  virtual absl::Status HandleRequest(Bytes request) = 0;
  // Returns false while the broker applies backpressure to this stream.
  virtual bool CanReadMore() const ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) = 0;
  // Returns true if a request that was read still has results to add to `responses_`.
  virtual bool HasPendingResults() const ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) = 0;

  PublisherState* publisher_state() { return &publisher_state_; }

  // Guards the members that the broker's callbacks use, in subclasses too.
  Mutex mutex_;
  ResponseBuffer responses_ ABSL_GUARDED_BY(mutex_);

 private:
  void Accept() final { RequestCall(nullptr, stream_); }
  void OnStart() override {}
  void Finish(const absl::Status& status) final;
  void OnReadDone(bool ok) final;
  void Advance(bool woken) final;

  void StopReadingIfDraining();
  bool CancelIfNotReading(size_t unwritten_bytes);
  void ScheduleStallCheck();
  void StartRead(bool write_is_due);

  grpc::ServerAsyncReaderWriter<grpc::ByteBuffer, grpc::ByteBuffer> stream_;
  grpc::ByteBuffer request_;
  PublisherState publisher_state_;
  // Set when the stream stops reading. It is sent after all results are written.
  std::optional<absl::Status> final_status_;
  std::chrono::steady_clock::time_point read_start_time_;
  std::chrono::steady_clock::time_point write_start_time_;
  absl::Time next_stall_check_time_ = absl::InfinitePast();
  bool cancelled_ = false;
};

}  // namespace subgate
