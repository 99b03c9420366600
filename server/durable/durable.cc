#include "server/durable/durable.h"

#include <algorithm>
#include <utility>

#include "server/util/check.h"
#include "server/util/random.h"
#include "wire/text.h"

namespace subgate::durable {
namespace {

constexpr int64_t kMinReadAhead = 16;
constexpr int64_t kMaxReadAhead = 16'384;
// A scan starts below the read-ahead and continues to this multiple of it, so scans are infrequent.
constexpr int64_t kScanReadAheadFactor = 2;

}  // namespace

Durable::Durable(uint32_t id, SettingsRow settings, const CountsRow& counts, bool saved,
                 const DurableDependencies& dependencies)
    : id_(id),
      name_(settings.config.name),
      state_(dependencies.state),
      storage_(dependencies.storage),
      confirmations_(dependencies.confirmations),
      settings_(std::move(settings)),
      counts_(counts),
      counters_(config().callback && !deleted() ? &state_.callback_counters() : &own_counters_),
      window_(state_.window_budget()),
      last_consumer_id_(static_cast<uint32_t>(GenerateSecureRandom())),
      saved_(saved) {
  window_.SetOrdered(config().ordered);
  if (counts_.backlog_count > 0) window_.RewindCursor(0);
}

void Durable::Update(absl::Time now) {
  UpdateEngineTotals();
  LogHighUsage();
  if (settings_unsaved_ || counts_unsaved_ || window_.has_unsaved_changes()) {
    ScheduleTask(StorageTask::kSave);
  }
  if (stored_bytes() > config().max_backlog_bytes && drops_oldest() && !deleted()) {
    ScheduleTask(StorageTask::kTrim);
  }
  WakeIdleConsumers(now);
  if (NeedsScan()) ScheduleTask(StorageTask::kPrefetch);
  ArmTimer();
}

DurableInfo Durable::GetStatistics() const {
  DurableInfo info{.backlog_count = counts_.backlog_count,
                   .backlog_bytes = counts_.backlog_bytes,
                   .in_flight_count = in_flight_count_,
                   .dead_letter_count = counts_.dead_letter_count,
                   .consumer_count = static_cast<int>(consumers_.size())};
  if (counts_.backlog_count > 0) {
    info.oldest_age =
        std::max(absl::ZeroDuration(), state_.clock().WallTime() - oldest_publish_time_);
  }
  return info;
}

DurableInfo Durable::GetInfo() const {
  DurableInfo info = GetStatistics();
  info.config = config();
  return info;
}

void Durable::SetConfig(DurableConfig config) {
  SUBGATE_CHECK(config.name == name_ && config.callback == settings_.config.callback);
  // Several messages may be in flight, but an ordered durable tracks only one. Requeuing them keeps
  // a later message from overtaking an in-flight message of its key.
  if (config.ordered && !settings_.config.ordered) UnloadBacklog();
  settings_.config = std::move(config);
  settings_unsaved_ = true;
  window_.SetOrdered(settings_.config.ordered);
  // A shorter `ack_wait` moves the deadlines forward.
  window_.ForEachInFlight([this](SlotRef message) SUBGATE_ENGINE_LOCKED {
    window_.SetTimer(*message.segment, ComputeDeadline(*message.slot));
  });
}

void Durable::SetToken(uint32_t token) {
  settings_.token = token;
  settings_unsaved_ = true;
}

void Durable::MarkDeleted() {
  settings_.deleted = true;
  settings_unsaved_ = true;
  // The removal of a callback's backlog must not count as dropped messages.
  counters_ = &own_counters_;
}

void Durable::ReserveBytes(int64_t bytes) {
  reserved_bytes_ += bytes;
  SUBGATE_DCHECK(reserved_bytes_ >= 0);
  UpdateEngineTotals();
}

void Durable::UpdateEngineTotals() {
  const bool callback = config().callback;
  int64_t bytes = callback ? stored_bytes() : used_bytes();
  if (deleted()) bytes = 0;
  const int64_t delta = bytes - bytes_in_engine_totals_;
  bytes_in_engine_totals_ = bytes;
  if (callback) {
    state_.AddCallbackBacklogBytes(delta);
  } else {
    state_.AddBacklogBytes(delta);
  }
}

void Durable::LogHighUsage() {
  const int64_t limit = config().max_backlog_bytes;
  const int64_t bytes = stored_bytes();
  const bool was_high = usage_is_high_;
  usage_is_high_ = bytes >= limit - limit / 5;
  if (!usage_is_high_ || was_high || deleted()) return;
  const char* consequence =
      drops_oldest() ? "its oldest messages are dropped" : "matching publishes are rejected";
  state_.RunAfterUnlock([durable = shared_from_this(), bytes, limit, consequence] {
    durable->usage_log_.Write(LogLevel::kWarning, "the durable subscription ",
                              wire::Quote(durable->name()), " is at ", bytes * 100 / limit,
                              "% of its max_backlog_bytes (", bytes, " of ", limit,
                              "); at the limit, ", consequence);
  });
}

void Durable::LogRejection(const absl::Status& error) {
  state_.RunAfterUnlock([durable = shared_from_this(), error] {
    durable->rejection_log_.Write(LogLevel::kWarning, "rejected a publish: ", error.message());
  });
}

void Durable::ScheduleTask(StorageTask task) {
  if (scheduled_tasks_[std::to_underlying(task)]) return;
  scheduled_tasks_.set(std::to_underlying(task));
  storage_.Schedule(task, shared_from_this());
}

void Durable::ClearTask(StorageTask task) { scheduled_tasks_.reset(std::to_underlying(task)); }

DurableChanges Durable::TakeChanges(ClockSnapshot now) {
  DurableChanges changes{.backlog = window_.TakeChanges(now), .counts = counts_};
  changes.dead_letters.swap(pending_dead_letters_);
  if (settings_unsaved_) changes.settings = settings_;
  changes.erased = deleted() && stored_bytes() + counts_.retained_bytes == 0;
  settings_unsaved_ = false;
  counts_unsaved_ = false;
  return changes;
}

// Returns the number of ready messages to keep in memory.
int64_t Durable::GetReadAhead() const {
  const int64_t demand = last_in_flight_limit_ + in_flight_count_ + std::ssize(consumers_);
  return std::clamp(demand, kMinReadAhead, kMaxReadAhead);
}

bool Durable::CanLoadRows() const { return !consumers_.empty() && seek_count_ == 0 && !deleted(); }

bool Durable::NeedsScan() const {
  return CanLoadRows() && (window_.needs_refill() || window_.NeedsNextRow(GetReadAhead()));
}

std::optional<uint64_t> Durable::BeginScan() {
  if (!NeedsScan()) return std::nullopt;
  // While both kinds of scan are needed, they alternate.
  const bool cursor_has_priority = scan_is_refill_ && window_.NeedsNextRow(GetReadAhead());
  scan_is_refill_ = window_.needs_refill() && !cursor_has_priority;
  scan_begin_block_ = scan_is_refill_ ? window_.BeginRefill() : window_.cursor();
  scan_end_block_ = scan_begin_block_;
  return scan_begin_block_;
}

bool Durable::ScanRow(uint64_t block, const BacklogRow& row, ClockSnapshot now) {
  if (scan_is_refill_) {
    scan_end_block_ = block;
    if (block >= window_.cursor()) return false;
    scan_end_block_ = block + 1;
    return window_.RefillFromRow(block, row, now);
  }
  // The cursor moves back if the last consumer detaches during the scan.
  if (window_.cursor() != scan_end_block_ || !CanLoadRows()) return false;
  if (!window_.NeedsNextRow(kScanReadAheadFactor * GetReadAhead())) return false;
  window_.LoadNextRow(block, row, now);
  scan_end_block_ = window_.cursor();
  return true;
}

void Durable::EndScan(bool reached_end) {
  if (scan_is_refill_) {
    window_.EndRefill(reached_end ? kEndBlock : scan_end_block_);
  } else if (reached_end && window_.cursor() == scan_end_block_) {
    window_.MoveCursorToEnd();
  }
}

void Durable::HandleReadError(const absl::Status& error) {
  EndAllConsumers(error);
  window_.RewindCursor(scan_begin_block_);
}

std::vector<uint64_t> Durable::ListUpcomingBlocks(int64_t max_bytes, size_t max_blocks) const {
  return window_.ListReadyBlocks(GetReadAhead(), max_bytes, max_blocks);
}

bool Durable::NotifyRowAppended(uint64_t block) {
  if (window_.cursor() != kEndBlock) return false;
  window_.RewindCursor(block);
  return CanLoadRows() && window_.NeedsNextRow(kScanReadAheadFactor * GetReadAhead());
}

void Durable::LoadAppendedRow(uint64_t block, const BacklogRow& row, ClockSnapshot now) {
  SUBGATE_CHECK(window_.cursor() == block);
  window_.LoadNextRow(block, row, now);
  window_.MoveCursorToEnd();
}

void Durable::CountAppended(const CountsRow& added, absl::Time publish_time) {
  if (counts_.backlog_count == 0) oldest_publish_time_ = publish_time;
  counts_ += added;
}

void Durable::BeginSeek() {
  ++seek_count_;
  UnloadBacklog();
}

void Durable::EndSeek() {
  SUBGATE_CHECK(seek_count_ > 0);
  --seek_count_;
}

bool Durable::TryOpenRow(uint64_t block) {
  Segment* segment = window_.FindCompleteSegment(block);
  if (segment != nullptr) window_.MarkUnsaved(*segment);
  return segment != nullptr;
}

void Durable::OpenRow(uint64_t block, const BacklogRow& row, ClockSnapshot now) {
  // Saving the segment also frees it if it is inactive.
  window_.MarkUnsaved(window_.LoadSegment(block, row, now));
}

bool Durable::AcknowledgeMessage(MessagePosition position) {
  const SlotRef message = window_.FindMessage(position);
  if (!message) return false;
  RemoveFromBacklog(message, Confirmation::Outcome::kAcknowledged);
  return true;
}

void Durable::RestoreMessage(uint64_t block, const MessageMetadata& message) {
  Segment* segment = window_.FindCompleteSegment(block);
  SUBGATE_CHECK(segment != nullptr);
  if (!window_.RestoreMessage(*segment, message)) return;
  ++counts_.backlog_count;
  counts_.backlog_bytes += message.size;
}

bool Durable::DropMessages(uint64_t block, int64_t max_stored_bytes) {
  Segment* segment = window_.FindCompleteSegment(block);
  SUBGATE_CHECK(segment != nullptr);
  for (Slot& slot : segment->slots) {
    if (slot.state == Slot::State::kDone) continue;
    if (stored_bytes() <= max_stored_bytes) return false;
    RemoveFromBacklog({segment, &slot}, Confirmation::Outcome::kDropped);
  }
  return true;
}

void Durable::AdjustCounts(const CountsRow& delta) {
  counts_ += delta;
  counts_unsaved_ = true;
}

}  // namespace subgate::durable
