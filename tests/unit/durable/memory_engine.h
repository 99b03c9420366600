// The delivery state machine over an in-memory DurableStorage, with one durable named "d". The test
// drives the storage itself, so everything runs on one thread.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "server/durable/engine_context.h"
#include "tests/support/simulated_clock.h"

namespace subgate::durable {

struct TestDelivery {
  uint64_t sequence;
  int attempt;
  std::string ack_id;
};

std::vector<uint64_t> GetSequences(const std::vector<TestDelivery>& deliveries);

// It dequeues only after a wake-up or a delivery, as a frontend does.
class MemoryConsumer {
 public:
  MemoryConsumer(EngineContext& engine, int max_in_flight);

  // Returns what it can receive without storage work.
  std::vector<TestDelivery> Poll();
  Subscription& subscription() { return *subscription_; }

 private:
  const std::shared_ptr<bool> is_woken_ = std::make_shared<bool>(true);
  std::unique_ptr<Subscription> subscription_;
};

class MemoryEngine final : public DurableStorage {
 public:
  explicit MemoryEngine(DurableConfig config = {}, const WindowLimits& limits = {});

  EngineContext& engine() { return engine_; }
  testing::SimulatedClock& clock() { return clock_; }
  const std::map<uint64_t, BacklogRow>& rows() const { return rows_; }
  const std::map<uint64_t, DeadLetterRow>& dead_letters() const { return dead_letters_; }
  bool IsRowInMemory(uint64_t block);

  // Stores one row with a message for each of `key_hashes`. Returns the first sequence.
  uint64_t AppendRow(const std::vector<uint32_t>& key_hashes);
  std::unique_ptr<MemoryConsumer> Attach(int max_in_flight);
  // Runs the storage until it is idle, and returns all that `consumer` receives meanwhile.
  std::vector<TestDelivery> Receive(MemoryConsumer& consumer);
  void Respond(const TestDelivery& delivery, AckChange::Action action,
               std::optional<absl::Duration> delay = {});
  void RequeueDeadLetter(uint64_t sequence);
  void SetOrdered(bool ordered);

  // Saves, or reads one row. Returns false if there was nothing to do.
  bool RunStorageStep();
  void RunStorageUntilIdle();

 private:
  void Schedule(StorageTask task, DurablePtr durable) override SUBGATE_ENGINE_LOCKED;
  std::shared_ptr<const MessageBlock> FindBlock(uint64_t block) override SUBGATE_ENGINE_LOCKED;
  void RunAfterSave(SaveCallback done) override SUBGATE_ENGINE_LOCKED;
  void AcknowledgeUnloaded(AckIdsByDurable ack_ids,
                           SaveCallback done) override SUBGATE_ENGINE_LOCKED;
  absl::Status CheckAvailable() const override { return absl::OkStatus(); }
  absl::Status CheckWritable() const override { return absl::OkStatus(); }

  void SaveChanges() SUBGATE_ENGINE_LOCKED;
  void ScanNextRow() SUBGATE_ENGINE_LOCKED;
  void FinishPrefetch() SUBGATE_ENGINE_LOCKED;
  void OpenRow(uint64_t block) SUBGATE_ENGINE_LOCKED;

  testing::SimulatedClock clock_;
  MemoryBudget memory_{size_t{1} << 30};
  metrics::Registry metrics_;
  const std::shared_ptr<EngineState> state_;
  EngineContext engine_;
  DurablePtr durable_;

  std::map<uint64_t, BacklogRow> rows_;
  std::map<uint64_t, DeadLetterRow> dead_letters_;
  uint64_t next_sequence_ = 1;
  std::set<StorageTask> tasks_;
  std::vector<AckId> unloaded_ack_ids_;
  std::vector<SaveCallback> save_callbacks_;
  std::optional<uint64_t> scan_block_;  // Set during a scan.
};

}  // namespace subgate::durable
