#include "server/frontends/grpc/duplex_call.h"

#include <algorithm>
#include <string>
#include <utility>

#include "server/frontends/grpc/buffers.h"
#include "server/util/log.h"

namespace subgate {
namespace {

constexpr size_t kMaxResponseBytes = ResponseBuffer::kMaxResponseBytes;
// The stream stops reading requests while this many bytes of responses are unwritten.
constexpr size_t kMaxUnwrittenBytes = size_t{4} << 20;
// A write that takes this long indicates that the client does not read.
constexpr std::chrono::seconds kWriteStallTimeout{1};
// A read that completes within this time found its request already buffered.
constexpr std::chrono::microseconds kBufferedReadDuration{20};

}  // namespace

DuplexCall::DuplexCall(MethodState& method)
    : Call(method), responses_(environment().memory), stream_(&context()) {}

void DuplexCall::Finish(const absl::Status& status) {
  stream_.Finish(PrepareFinish(status), StartOperation(kFinish));
}

void DuplexCall::StopReadingIfDraining() {
  if (final_status_ || frontend().drain.phase() < DrainPhase::kRejecting) return;
  final_status_ = frontend().drain.CheckBefore(DrainPhase::kRejecting);
}

void DuplexCall::OnReadDone(bool ok) {
  StopReadingIfDraining();
  if (final_status_) return;
  if (!ok) {
    final_status_ = absl::OkStatus();
    return;
  }
  frontend().drain.RecordTraffic();
  absl::Status status = HandleRequest(ConsumeRequest(request_));
  if (!status.ok()) final_status_ = std::move(status);
}

void DuplexCall::Advance(bool woken) {
  if (const absl::Status status = principal()->CheckNotRevoked(); !status.ok()) {
    if (IsInFlight(kWrite)) {
      Cancel();
    } else {
      Finish(status);
    }
    return;
  }
  StopReadingIfDraining();
  std::string response;
  bool can_read_more = false;
  bool has_pending_results = false;
  size_t unwritten_bytes = 0;
  {
    const Lock lock(mutex_);
    if (woken && !IsInFlight(kWrite) && !responses_.empty()) response = responses_.PopResponse();
    can_read_more = CanReadMore();
    has_pending_results = HasPendingResults();
    unwritten_bytes = responses_.size_bytes();
  }

  const bool has_backlog = unwritten_bytes > kMaxResponseBytes;
  if (has_backlog && IsInFlight(kWrite)) {
    if (CancelIfNotReading(unwritten_bytes)) return;
    ScheduleStallCheck();
  }
  if (!response.empty()) {
    write_start_time_ = std::chrono::steady_clock::now();
    stream_.Write(MoveToBuffer(std::move(response)), StartOperation(kWrite));
    if (has_backlog) ScheduleStallCheck();
  }
  const size_t capacity = environment().memory.exceeded() ? kMaxResponseBytes : kMaxUnwrittenBytes;
  if (!final_status_ && !IsInFlight(kRead) && can_read_more && unwritten_bytes < capacity) {
    StartRead(/*write_is_due=*/!woken && unwritten_bytes > 0 && !IsInFlight(kWrite));
  }
  if (IsInFlight(kWrite)) return;
  if (unwritten_bytes > 0) {
    Wake();
  } else if (final_status_ && !has_pending_results) {
    Finish(*final_status_);
  }
}

// Cancels the call if the memory budget is exceeded and its client leaves responses unread. Replies
// have no backpressure, so nothing else would free that memory. Returns true if it is cancelled.
bool DuplexCall::CancelIfNotReading(size_t unwritten_bytes) {
  if (cancelled_) return true;
  const MemoryBudget& memory = environment().memory;
  const bool is_large = unwritten_bytes > std::max(kMaxUnwrittenBytes, memory.limit() / 16);
  const bool is_stalled =
      std::chrono::steady_clock::now() - write_start_time_ >= kWriteStallTimeout;
  if (!memory.exceeded() || !(is_large || is_stalled)) return false;
  Log(LogLevel::kWarning, "cancelled a stream of ", context().peer(), " (MEMORY_BUDGET): it left ",
      unwritten_bytes, " bytes of replies unread");
  cancelled_ = true;
  Cancel();
  return true;
}

void DuplexCall::ScheduleStallCheck() {
  const absl::Time now = clock().Now();
  if (now < next_stall_check_time_) return;
  next_stall_check_time_ = now + absl::FromChrono(kWriteStallTimeout);
  clock().At(next_stall_check_time_, MakeWaker());
}

// Starting a read makes gRPC send a window update in a separate packet, unless a write has just
// carried it. The read therefore waits for a write that is due, except when more requests are
// probably buffered, whose results can share that write.
void DuplexCall::StartRead(bool write_is_due) {
  const auto now = std::chrono::steady_clock::now();
  if (write_is_due && now - read_start_time_ > kBufferedReadDuration) return;
  read_start_time_ = now;
  stream_.Read(&request_, StartOperation(kRead));
}

}  // namespace subgate
