#include "server/backends/embedded/prefetcher.h"

#include <algorithm>
#include <optional>
#include <vector>

#include "server/backends/embedded/rows.h"
#include "server/util/log.h"

namespace subgate::embedded {
namespace {

// The limits of the work between two commits.
constexpr size_t kMaxPrefetchTasks = 64;
constexpr int64_t kMaxPrefetchBytes = int64_t{2} << 20;
constexpr size_t kMaxScannedMessages = size_t{1} << 17;

class Prefetcher {
 public:
  explicit Prefetcher(EmbeddedStorage& storage) : storage_(storage), state_(storage.state()) {}

  void Run() {
    for (size_t task_count = 0; task_count < kMaxPrefetchTasks; ++task_count) {
      if (read_bytes_ >= kMaxPrefetchBytes || scanned_message_count_ >= kMaxScannedMessages) return;
      DurablePtr durable;
      {
        const EngineLock lock(state_);
        durable = storage_.queue().TakeDurableToPrefetch();
      }
      if (durable == nullptr) return;
      absl::Status status = ScanBacklog(*durable);
      if (status.ok()) status = CacheUpcomingBlocks(*durable);
      if (!status.ok()) Log(LogLevel::kError, status.message());
      const EngineLock lock(state_);
      if (!status.ok()) durable->HandleReadError(status);
      durable->ClearTask(StorageTask::kPrefetch);
      durable->Update(state_.clock().Now());
    }
  }

 private:
  absl::Status ScanBacklog(Durable& durable) {
    std::optional<uint64_t> first_block;
    {
      const EngineLock lock(state_);
      first_block = durable.BeginScan();
    }
    if (!first_block) return absl::OkStatus();
    const RowRange range{RowKind::kBacklog, durable.id(),
                         std::max(*first_block, storage_.GetRowHints(durable).backlog_floor)};
    const durable::ClockSnapshot now = state_.ReadClocks();
    size_t row_count = 0;
    const absl::StatusOr<bool> reached_end =
        ScanRows<BacklogRow>(storage_.database(), range, [&](uint64_t block, BacklogRow& row) {
          ++row_count;
          scanned_message_count_ += row.messages.size();
          const EngineLock lock(state_);
          const bool needs_more_rows = durable.ScanRow(block, row, now);
          return needs_more_rows && row_count < kMaxRowsPerStep &&
                 scanned_message_count_ < kMaxScannedMessages;
        });
    SUBGATE_RETURN_IF_ERROR(reached_end.status());
    const EngineLock lock(state_);
    durable.EndScan(*reached_end);
    return absl::OkStatus();
  }

  absl::Status CacheUpcomingBlocks(Durable& durable) {
    std::vector<uint64_t> missing_blocks;
    {
      const EngineLock lock(state_);
      for (const uint64_t number : durable.ListUpcomingBlocks(kMaxPrefetchBytes, kMaxRowsPerStep)) {
        if (storage_.block_cache().Find(number) == nullptr) missing_blocks.push_back(number);
      }
    }
    for (const uint64_t number : missing_blocks) {
      auto block = storage_.block_manager().ReadBlock(number);
      SUBGATE_RETURN_IF_ERROR(block.status());
      read_bytes_ += static_cast<int64_t>((*block)->memory_bytes());
      const EngineLock lock(state_);
      storage_.block_cache().Insert(number, *std::move(block));
      // Consumers can start on the first block while the others are read.
      if (number == missing_blocks.front()) durable.Update(state_.clock().Now());
      if (read_bytes_ >= kMaxPrefetchBytes) break;
    }
    return absl::OkStatus();
  }

  EmbeddedStorage& storage_;
  durable::EngineState& state_;
  int64_t read_bytes_ = 0;
  size_t scanned_message_count_ = 0;
};

}  // namespace

void PrefetchBacklogs(EmbeddedStorage& storage) { Prefetcher(storage).Run(); }

}  // namespace subgate::embedded
