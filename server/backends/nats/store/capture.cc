#include "server/backends/nats/store/capture.h"

#include <algorithm>
#include <numeric>

#include "server/backends/nats/encoding.h"
#include "server/util/log.h"
#include "wire/subject.h"

namespace subgate::nats::js {
namespace {

constexpr char kCaptureQueue[] = "$SG.store";
constexpr size_t kCaptureBatchBytes = size_t{256} << 10;
constexpr size_t kCaptureBatchMessages = 1000;

}  // namespace

Capture::Capture(Forwarder& forwarder, const Environment& environment)
    : forwarder_(forwarder),
      environment_(environment),
      stored_(environment.metrics.AddCounter(
          "subgate_nats_captured_messages_total",
          "Messages of plain NATS programs that were stored for a durable.")),
      dropped_(environment.metrics.AddCounter(
          "subgate_nats_uncaptured_messages_total",
          "Messages of plain NATS programs that a durable matches, but that were not stored.")) {}

absl::Status Capture::Open(const ConnectionOptions& options, Clock& clock) {
  auto opened = Connection::Open(
      options, {.name = "subgate-capture", .ordered = true, .on_idle = [this] { Flush(); }}, clock);
  if (!opened.ok()) return opened.status();
  connection_ = *std::move(opened);
  return absl::OkStatus();
}

void Capture::Close() {
  Settle();
  {
    const Lock lock(mutex_);
    closed_ = true;
    subscriptions_.clear();
  }
  connection_->Close();
  Flush();
}

ScopedHandle Capture::Listen(const std::string& pattern) {
  return connection_->Subscribe(pattern, kCaptureQueue,
                                [this](InboundMessage message) { Receive(message); });
}

void Capture::SetPattern(std::string_view pattern, bool wanted) {
  // Only gateways publish events.
  if (wire::IsHiddenFromWildcards(pattern)) return;
  const Lock lock(mutex_);
  if (!wanted || closed_) {
    subscriptions_.erase(std::string(pattern));
    return;
  }
  const auto [entry, added] = subscriptions_.try_emplace(std::string(pattern));
  if (added && active_) entry->second = Listen(entry->first);
}

void Capture::SetActive(bool active) {
  const Lock lock(mutex_);
  if (std::exchange(active_, active) == active) return;
  for (auto& [pattern, subscription] : subscriptions_) {
    subscription = active ? Listen(pattern) : ScopedHandle();
  }
}

void Capture::Settle() {
  if (const Lock lock(mutex_); !active_) return;
  const auto flushed = std::make_shared<Bell>();
  connection_->Flush([flushed](const absl::Status&) { flushed->Ring(); });
  flushed->Wait(absl::Milliseconds(500));
}

void Capture::Receive(const InboundMessage& message) {
  // A pattern that starts with a wildcard also brings the system's traffic.
  if (wire::IsHiddenFromWildcards(message.subject()) || IsFromGateway(message)) return;
  if (wire::IsInbox(message.reply())) return;  // A request.
  const absl::Status status =
      DecodeMessage(message, environment_.limits, environment_.clock.WallTime(), records_);
  if (!status.ok()) return Drop(1, status);
  if (++count_ >= kCaptureBatchMessages || records_.size() >= kCaptureBatchBytes) Flush();
}

void Capture::Flush() {
  if (std::exchange(count_, 0) == 0) return;
  Forward(Batch::FromValidatedRecords(Bytes::Copy(records_, environment_.memory)));
  records_.clear();
}

void Capture::Forward(const Batch& batch) {
  // Live subscribers get these messages from NATS, so only a durable uses up an id.
  std::vector<uint32_t> all(batch.size());
  std::iota(all.begin(), all.end(), 0);
  const auto on_stored = [this,
                          batch](const absl::StatusOr<std::vector<MessageOutcome>>& outcomes) {
    if (outcomes.ok()) {
      return stored_.Add(std::ranges::count_if(
          *outcomes, [](const MessageOutcome& one) { return one.stored && !one.duplicate; }));
    }
    if (!wire::HasReason(outcomes.status(), wire::Reason::kBacklogFull) ||
        batch.FindRunEnd(0) == batch.size()) {
      return Drop(batch.size(), outcomes.status());
    }
    // These messages only happened to come together. A full durable must not cost others theirs.
    std::string run;
    for (size_t i = 0; i < batch.size(); run.clear()) {
      for (const size_t end = batch.FindRunEnd(i); i < end; ++i) run += batch.record(i);
      Forward(Batch::FromValidatedRecords(Bytes::Copy(run, environment_.memory)));
    }
  };
  forwarder_.Publish(
      {.batch = batch, .indexes_without_receiver = std::move(all), .on_stored = on_stored},
      /*repeatable=*/true);
}

void Capture::Drop(size_t messages, const absl::Status& cause) {
  dropped_.Add(static_cast<int64_t>(messages));
  drop_log_.Write(LogLevel::kWarning,
                  "a plain NATS program's message was not stored: ", cause.message());
}

}  // namespace subgate::nats::js
