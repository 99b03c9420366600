#include "server/backends/nats/inbound_batcher.h"

#include <algorithm>
#include <cstdint>

#include "absl/strings/numbers.h"
#include "server/backends/nats/encoding.h"
#include "wire/subject.h"
#include "wire/text.h"

namespace subgate::nats {
namespace {

// A larger batch would no longer be in the CPU cache when it is written to subscribers.
constexpr size_t kMaxInboundBatchBytes = size_t{240} << 10;

}  // namespace

void InboundBatcher::AddMessage(const InboundMessage& message, std::string_view subject,
                                const SharedOrigin& origin) {
  if (origins_.empty()) start_wall_time_ = environment_.clock.WallTime();
  const size_t previous_size = records_.size();
  absl::Time expire_time = absl::InfiniteFuture();
  const absl::Status status =
      DecodeMessage(message, subject, environment_.limits, start_wall_time_, records_, expire_time);
  if (!status.ok()) {
    if (message.status_code() == kOverloadStatus && wire::CheckPattern(message.subject()).ok()) {
      HandleOverloadNotice(message);
    } else if (!message.is_notice()) {
      // A "no responders" notice is not an error: a local subscriber may match any reply subject.
      metrics_.dropped_invalid.Add();
      invalid_message_log_.Write(LogLevel::kWarning, "dropped a NATS client's message on ",
                                 wire::Quote(message.subject()), ": ", status.message());
    }
    return;
  }
  // A batch holds either only requests or none.
  const bool is_request = expire_time != absl::InfiniteFuture();
  const bool batch_has_requests = earliest_expire_time_ != absl::InfiniteFuture();
  if (is_request != batch_has_requests) DeliverRecords(previous_size);
  earliest_expire_time_ = std::min(earliest_expire_time_, expire_time);
  // The members of a queue group have equal origins. One pointer lets them be routed as one run.
  if (origin_owners_.empty() ||
      (origin_owners_.back() != origin && *origin_owners_.back() != *origin)) {
    origin_owners_.push_back(origin);
  }
  origins_.push_back(origin_owners_.back().get());
  if (records_.size() >= kMaxInboundBatchBytes) Flush();
}

void InboundBatcher::AddReply(const InboundMessage& message) {
  if (message.status_code() != kNoRespondersStatus) {
    AddMessage(message, message.subject(), reply_origin_);
    return;
  }
  const std::string_view request_subject = message.FindHeader("Nats-Subject").value_or("");
  router_.FailRequest(message.subject(), router::MakeNoRespondersError(request_subject));
}

void InboundBatcher::DeliverRecords(size_t size_bytes) {
  if (!origins_.empty()) {
    metrics_.received.Add(std::ssize(origins_));
    const Batch batch = Batch::FromValidatedRecords(
        Bytes::Copy({records_.data(), size_bytes}, environment_.memory));
    router_.Receive(batch, origins_, earliest_expire_time_);
  }
  records_.erase(0, size_bytes);
  origins_.clear();
  origin_owners_.clear();
  earliest_expire_time_ = absl::InfiniteFuture();
}

void InboundBatcher::HandleOverloadNotice(const InboundMessage& notice) {
  uint32_t drop_count = 0;
  if (absl::SimpleAtoi(wire::ToAbsl(notice.FindHeader("Description").value_or("")), &drop_count)) {
    metrics_.dropped_overload.Add(drop_count);
  }
  Flush();
  router_.ReportGap({std::string(notice.subject())});
  overload_log_.Write(LogLevel::kWarning, "dropping messages on ", wire::Quote(notice.subject()),
                      ": they arrive from NATS faster than this gateway delivers them; give it "
                      "more CPU");
}

}  // namespace subgate::nats
