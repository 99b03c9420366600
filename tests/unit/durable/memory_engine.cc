#include "tests/unit/durable/memory_engine.h"

#include <gtest/gtest.h>

#include <utility>

#include "server/durable/ack_processor.h"
#include "server/durable/subscription.h"
#include "wire/message.h"

namespace subgate::durable {
namespace {

constexpr uint32_t kMessageSize = 10;

}  // namespace

std::vector<uint64_t> GetSequences(const std::vector<TestDelivery>& deliveries) {
  std::vector<uint64_t> sequences;
  sequences.reserve(deliveries.size());
  for (const TestDelivery& delivery : deliveries) sequences.push_back(delivery.sequence);
  return sequences;
}

MemoryConsumer::MemoryConsumer(EngineContext& engine, int max_in_flight)
    : subscription_(Subscribe(engine, {.durable = "d", .max_in_flight = max_in_flight},
                              [is_woken = is_woken_] { *is_woken = true; })
                        .value()) {}

std::vector<TestDelivery> MemoryConsumer::Poll() {
  std::vector<TestDelivery> deliveries;
  if (!*is_woken_) return deliveries;
  *is_woken_ = false;
  while (true) {
    const Delivery delivery = subscription_->Dequeue(100'000);
    if (delivery.empty() || !delivery.end.ok()) return deliveries;
    for (const Bytes& records : delivery.records) {
      wire::ForEachRecord(records.view(), [&](const wire::MessageView& message) {
        deliveries.push_back({static_cast<uint64_t>(message.sequence()), message.delivery_attempt(),
                              std::string(message.ack_id())});
      });
    }
  }
}

MemoryEngine::MemoryEngine(DurableConfig config, const WindowLimits& limits)
    : state_(std::make_shared<EngineState>(Environment{clock_, memory_, metrics_, {}}, limits)),
      engine_({}, *state_, *this) {
  config.name = "d";
  config.patterns = {"a"};
  const EngineLock lock(*state_);
  durable_ = engine_.catalog().CreateDurable(config).value();
  SaveChanges();
}

bool MemoryEngine::IsRowInMemory(uint64_t block) {
  const EngineLock lock(*state_);
  return durable_->TryOpenRow(block);
}

uint64_t MemoryEngine::AppendRow(const std::vector<uint32_t>& key_hashes) {
  const uint64_t block = next_sequence_;
  next_sequence_ += key_hashes.size();
  BacklogRow& row = rows_[block];
  row.publish_time = clock_.WallTime();
  for (uint32_t i = 0; i < key_hashes.size(); ++i) {
    row.messages.push_back({.index = i, .size = kMessageSize, .key_hash = key_hashes[i]});
  }
  const EngineLock lock(*state_);
  while (scan_block_) ScanNextRow();
  if (durable_->NotifyRowAppended(block))
    durable_->LoadAppendedRow(block, row, state_->ReadClocks());
  durable_->CountAppended({std::ssize(row.messages), row.message_bytes()}, row.publish_time);
  durable_->Update(clock_.Now());
  return block;
}

std::unique_ptr<MemoryConsumer> MemoryEngine::Attach(int max_in_flight) {
  return std::make_unique<MemoryConsumer>(engine_, max_in_flight);
}

std::vector<TestDelivery> MemoryEngine::Receive(MemoryConsumer& consumer) {
  std::vector<TestDelivery> deliveries;
  do {
    deliveries.append_range(consumer.Poll());
  } while (RunStorageStep());
  return deliveries;
}

void MemoryEngine::Respond(const TestDelivery& delivery, AckChange::Action action,
                           std::optional<absl::Duration> delay) {
  const AckChange change = {delivery.ack_id, action, delay};
  const auto expect_success = [](const absl::StatusOr<std::vector<AckFailure>>& failures) {
    EXPECT_TRUE(failures.value().empty());
  };
  ApplyAckChanges(engine_, {&change, 1}, expect_success, std::nullopt);
}

void MemoryEngine::RequeueDeadLetter(uint64_t sequence) {
  const EngineLock lock(*state_);
  while (scan_block_) ScanNextRow();
  SaveChanges();
  const MessageMetadata message = dead_letters_.extract(sequence).mapped().message;
  OpenRow(sequence - message.index);
  durable_->RestoreMessage(sequence - message.index, message);
  durable_->AdjustCounts({.dead_letter_count = -1, .dead_letter_bytes = -int64_t{message.size}});
  durable_->Update(clock_.Now());
}

void MemoryEngine::SetOrdered(bool ordered) {
  const EngineLock lock(*state_);
  while (scan_block_) ScanNextRow();
  DurableConfig config = durable_->config();
  config.ordered = ordered;
  EXPECT_TRUE(engine_.catalog().UpdateConfig(durable_, config).ok());
}

bool MemoryEngine::RunStorageStep() {
  const EngineLock lock(*state_);
  if (scan_block_) {
    ScanNextRow();
  } else if (tasks_.contains(StorageTask::kSave) || !save_callbacks_.empty()) {
    for (const AckId& id : std::exchange(unloaded_ack_ids_, {})) {
      OpenRow(id.block);
      durable_->AcknowledgeMessage(id.position());
    }
    SaveChanges();
  } else if (tasks_.contains(StorageTask::kPrefetch)) {
    scan_block_ = durable_->BeginScan();
    if (!scan_block_) FinishPrefetch();
  } else {
    return false;
  }
  return true;
}

void MemoryEngine::RunStorageUntilIdle() {
  while (RunStorageStep()) continue;
}

void MemoryEngine::SaveChanges() {
  tasks_.erase(StorageTask::kSave);
  durable_->ClearTask(StorageTask::kSave);
  const DurableChanges changes = durable_->TakeChanges(state_->ReadClocks());
  for (const BacklogChange& change : changes.backlog) {
    BacklogRow& row = rows_[change.block];
    const int64_t expected_bytes = row.message_bytes() + change.byte_delta;
    row = change.partial ? change.MergeInto(row) : change.row;
    EXPECT_EQ(row.message_bytes(), expected_bytes);
    if (row.messages.empty()) rows_.erase(change.block);
  }
  for (const auto& [sequence, row] : changes.dead_letters) dead_letters_[sequence] = row;
  durable_->MarkSaved();
  durable_->Update(clock_.Now());
  if (!unloaded_ack_ids_.empty()) return;
  for (SaveCallback& done : std::exchange(save_callbacks_, {})) {
    state_->RunAfterUnlock([done = std::move(done)] { done(absl::OkStatus()); });
  }
}

void MemoryEngine::ScanNextRow() {
  const auto row = rows_.lower_bound(*scan_block_);
  const bool reached_end = row == rows_.end();
  // Some scans end early, as they do at a real storage's work limit.
  if (!reached_end && durable_->ScanRow(row->first, row->second, state_->ReadClocks()) &&
      row->first % 7 != 0) {
    scan_block_ = row->first + 1;
    return;
  }
  durable_->EndScan(reached_end);
  FinishPrefetch();
}

void MemoryEngine::FinishPrefetch() {
  scan_block_.reset();
  tasks_.erase(StorageTask::kPrefetch);
  durable_->ClearTask(StorageTask::kPrefetch);
  durable_->Update(clock_.Now());
}

void MemoryEngine::OpenRow(uint64_t block) {
  if (durable_->TryOpenRow(block)) return;
  const auto row = rows_.find(block);
  durable_->OpenRow(block, row == rows_.end() ? BacklogRow() : row->second, state_->ReadClocks());
}

void MemoryEngine::Schedule(StorageTask task, DurablePtr durable) {
  if (durable_ == nullptr || durable == durable_) tasks_.insert(task);
}

// The tests identify messages by sequence, so every message is empty.
std::shared_ptr<const MessageBlock> MemoryEngine::FindBlock(uint64_t /*block*/) {
  return std::make_shared<MessageBlock>();
}

void MemoryEngine::RunAfterSave(SaveCallback done) { save_callbacks_.push_back(std::move(done)); }

void MemoryEngine::AcknowledgeUnloaded(AckIdsByDurable ack_ids, SaveCallback done) {
  unloaded_ack_ids_.append_range(ack_ids.at(durable_));
  RunAfterSave(std::move(done));
}

}  // namespace subgate::durable
