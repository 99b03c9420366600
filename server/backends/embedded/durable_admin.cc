#include "server/backends/embedded/durable_admin.h"

#include <algorithm>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "server/backends/embedded/backlog_mutator.h"
#include "server/durable/ack_processor.h"
#include "server/durable/config.h"
#include "server/durable/delivery_builder.h"

namespace subgate::embedded {
namespace {

constexpr size_t kMaxDeadLetterPageBytes = size_t{1} << 20;

// The steps of one seek: suspend delivery, drop the messages before `target`, and then restore the
// retained messages from `target` on.
class SeekJob {
 public:
  SeekJob(EmbeddedStorage& storage, DurablePtr durable, absl::Time target)
      : storage_(storage), durable_(std::move(durable)), target_(target) {}
  SeekJob(const SeekJob&) = delete;
  SeekJob& operator=(const SeekJob&) = delete;
  ~SeekJob() {
    if (phase_ == Phase::kStart) return;
    const EngineLock lock(storage_.state());
    durable_->EndSeek();
    durable_->Update(storage_.state().clock().Now());
  }

  absl::StatusOr<bool> RunStep() {
    if (phase_ == Phase::kStart) {
      Start();
      return false;
    }
    BacklogMutator mutator(storage_, *durable_);
    if (phase_ == Phase::kReplay) return mutator.ReplayRetained(retained_rows_, replay_time_);
    absl::StatusOr<bool> finished = mutator.DropPublishedBefore(target_, retained_rows_.to);
    if (!finished.value_or(false)) return finished;
    phase_ = Phase::kReplay;
    return target_ == absl::InfiniteFuture();
  }

 private:
  enum class Phase : uint8_t { kStart, kDrop, kReplay };

  void Start() {
    phase_ = Phase::kDrop;
    retained_rows_ = {RowKind::kRetained, durable_->id(), 0, storage_.next_sequence()};
    const EngineLock lock(storage_.state());
    // Expired rows are not replayed, even if they have not been removed yet.
    const absl::Time expiry = storage_.state().clock().WallTime() - durable_->config().retention;
    replay_time_ = std::max(target_, expiry + absl::Nanoseconds(1));
    durable_->BeginSeek();
    storage_.engine().catalog().RenewToken(*durable_);
  }

  EmbeddedStorage& storage_;
  const DurablePtr durable_;
  const absl::Time target_;
  Phase phase_ = Phase::kStart;
  RowRange retained_rows_{RowKind::kRetained};
  absl::Time replay_time_;
};

class DurableAdmin final : public Durables {
 public:
  explicit DurableAdmin(EmbeddedStorage& storage)
      : storage_(storage), state_(storage.state()), engine_(storage.engine()) {}

  void Ack(std::span<const AckChange> changes, AckDone done,
           std::optional<std::string_view> owner) override {
    durable::ApplyAckChanges(engine_, changes, std::move(done), owner);
  }

  absl::StatusOr<DurableInfo> Create(const DurableConfig& config) override {
    SUBGATE_RETURN_IF_ERROR(durable::CheckConfig(config, state_.environment().limits));
    absl::StatusOr<DurablePtr> durable;
    {
      const EngineLock lock(state_);
      durable = engine_.catalog().GetDurable(config.name);
      if (durable.ok()) {
        SUBGATE_RETURN_IF_ERROR(durable::CheckSameConfig((*durable)->config(), config));
      } else {
        durable = engine_.catalog().CreateDurable(config);
        SUBGATE_RETURN_IF_ERROR(durable.status());
      }
    }
    // This also waits until the new durable is committed.
    SUBGATE_RETURN_IF_ERROR(RefreshOldestPublishTimes({*durable}));
    return GetInfo(**durable);
  }

  absl::StatusOr<DurableInfo> Update(std::string_view name,
                                     const std::function<void(DurableConfig&)>& edit) override {
    // `edit` runs without a lock, so it runs again if another update came first.
    while (true) {
      const absl::StatusOr<DurablePtr> durable = FindDurable(name);
      SUBGATE_RETURN_IF_ERROR(durable.status());
      const DurableConfig old_config = GetInfo(**durable).config;
      const absl::StatusOr<DurableConfig> new_config =
          durable::ApplyConfigEdit(old_config, edit, state_.environment().limits);
      SUBGATE_RETURN_IF_ERROR(new_config.status());
      const absl::StatusOr<bool> updated = CompareAndSetConfig(*durable, old_config, *new_config);
      SUBGATE_RETURN_IF_ERROR(updated.status());
      if (*updated) return GetCurrentInfos({*durable}).front();
    }
  }

  absl::StatusOr<DurableInfo> Get(DurableRef ref) override {
    const absl::StatusOr<DurablePtr> durable = FindDurable(ref);
    SUBGATE_RETURN_IF_ERROR(durable.status());
    DurableInfo info = GetCurrentInfos({*durable}).front();
    // The owner may have changed during the refresh.
    SUBGATE_RETURN_IF_ERROR(durable::CheckOwner(info.config, ref.required_owner));
    return info;
  }

  absl::StatusOr<std::vector<DurableInfo>> List(std::string_view after, size_t limit) override {
    return GetCurrentInfos(engine_.ListDurables(after, limit));
  }

  absl::StatusOr<DurableInfo> Seek(DurableRef ref, absl::Time target) override {
    DurablePtr sought;
    std::optional<SeekJob> job;
    const absl::Status status = RunJob(ref, [&](const DurablePtr& durable) {
      sought = durable;
      if (!job) job.emplace(storage_, durable, target);
      return job->RunStep();
    });
    job.reset();
    SUBGATE_RETURN_IF_ERROR(status);
    return GetCurrentInfos({sought}).front();
  }

  absl::Status Delete(DurableRef ref) override {
    return RunJob(ref, [&](const DurablePtr& durable) {
      const EngineLock lock(state_);
      engine_.catalog().DeleteDurable(durable);
      storage_.ScheduleRowRemoval(durable);
      return true;
    });
  }

  absl::StatusOr<std::optional<std::string>> Peek(std::string_view name,
                                                  int64_t after_sequence) override {
    std::optional<std::string> message;
    SUBGATE_RETURN_IF_ERROR(RunJob(name, [&](const DurablePtr& durable) -> absl::StatusOr<bool> {
      SUBGATE_RETURN_IF_ERROR(ReadFirstMessage(*durable, GetNextSequence(after_sequence), message));
      return true;
    }));
    return message;
  }

  absl::StatusOr<std::vector<DeadLetter>> ListDeadLetters(DurableRef ref, int64_t after_sequence,
                                                          size_t limit) override {
    std::vector<DeadLetter> page;
    SUBGATE_RETURN_IF_ERROR(RunJob(ref, [&](const DurablePtr& durable) -> absl::StatusOr<bool> {
      SUBGATE_RETURN_IF_ERROR(
          ReadDeadLetters(*durable, GetNextSequence(after_sequence), limit, page));
      return true;
    }));
    return page;
  }

  absl::StatusOr<int64_t> RequeueDeadLetters(DurableRef ref,
                                             std::span<const int64_t> sequences) override {
    return RemoveDeadLetters(ref, sequences, /*requeue=*/true);
  }

  absl::StatusOr<int64_t> PurgeDeadLetters(DurableRef ref,
                                           std::span<const int64_t> sequences) override {
    return RemoveDeadLetters(ref, sequences, /*requeue=*/false);
  }

 private:
  using DurableStep = absl::FunctionRef<absl::StatusOr<bool>(const DurablePtr&)>;

  static uint64_t GetNextSequence(int64_t sequence) {
    return static_cast<uint64_t>(std::max<int64_t>(sequence, 0)) + 1;
  }

  absl::StatusOr<DurablePtr> FindDurable(DurableRef ref) {
    const EngineLock lock(state_);
    return engine_.catalog().GetDurable(ref);
  }

  DurableInfo GetInfo(const Durable& durable) {
    const EngineLock lock(state_);
    return durable.GetInfo();
  }

  // Runs a job on one durable, which fails if that is deleted. Only the storage thread deletes
  // durables and changes owners, so the lookup is atomic with the first step.
  absl::Status RunJob(DurableRef ref, DurableStep step) {
    DurablePtr durable;
    return storage_.queue().RunJob([&]() -> absl::StatusOr<bool> {
      {
        const EngineLock lock(state_);
        if (durable == nullptr) {
          absl::StatusOr<DurablePtr> found = engine_.catalog().GetDurable(ref);
          SUBGATE_RETURN_IF_ERROR(found.status());
          durable = *std::move(found);
        }
        if (durable->deleted()) return durable::MakeDurableNotFoundError(ref.name);
      }
      return step(durable);
    });
  }

  // Returns false if the name no longer refers to `expected` with `old_config`.
  absl::StatusOr<bool> CompareAndSetConfig(const DurablePtr& expected,
                                           const DurableConfig& old_config,
                                           const DurableConfig& new_config) {
    const bool enables_retention =
        old_config.retention == absl::ZeroDuration() && new_config.retention > absl::ZeroDuration();
    bool updated = false;
    RowRange unretained_rows{RowKind::kBacklog};
    SUBGATE_RETURN_IF_ERROR(
        RunJob(expected->name(), [&](const DurablePtr& durable) -> absl::StatusOr<bool> {
          if (updated) return BacklogMutator(storage_, *durable).RetainBacklog(unretained_rows);
          const EngineLock lock(state_);
          if (durable != expected || durable->config() != old_config) return true;
          SUBGATE_RETURN_IF_ERROR(engine_.catalog().UpdateConfig(durable, new_config));
          updated = true;
          unretained_rows = {RowKind::kBacklog, durable->id(),
                             storage_.GetRowHints(*durable).backlog_floor,
                             storage_.next_sequence()};
          return !enables_retention;
        }));
    return updated;
  }

  absl::Status RefreshOldestPublishTimes(const std::vector<DurablePtr>& durables) {
    return storage_.queue().RunSingleStep([&] {
      absl::Status status;
      for (const DurablePtr& durable : durables) {
        status.Update(BacklogMutator(storage_, *durable).RefreshOldestPublishTime());
      }
      return status;
    });
  }

  std::vector<DurableInfo> GetCurrentInfos(const std::vector<DurablePtr>& durables) {
    // While the store has failed, `oldest_age` is based on the last successful read.
    RefreshOldestPublishTimes(durables).IgnoreError();
    std::vector<DurableInfo> infos;
    infos.reserve(durables.size());
    for (const DurablePtr& durable : durables) infos.push_back(GetInfo(*durable));
    return infos;
  }

  absl::Status ReadFirstMessage(const Durable& durable, uint64_t min_sequence,
                                std::optional<std::string>& result) {
    // The block that contains `min_sequence` starts less than kMaxBlockMessages before it.
    const uint64_t min_block = min_sequence - std::min<uint64_t>(min_sequence, kMaxBlockMessages);
    const RowRange range{RowKind::kBacklog, durable.id(),
                         std::max(min_block, storage_.GetRowHints(durable).backlog_floor)};
    BlockReader reader(storage_.block_manager());
    const auto search_row = [&](uint64_t block, BacklogRow& row) -> absl::StatusOr<bool> {
      for (const MessageMetadata& metadata : row.messages) {
        const uint64_t sequence = block + metadata.index;
        if (sequence < min_sequence) continue;
        const auto message = reader.ReadMessage(sequence, metadata.index);
        SUBGATE_RETURN_IF_ERROR(message.status());
        result =
            durable::AppendGatewayFields(*message, sequence, metadata.failures, row.publish_time);
        return false;
      }
      return true;
    };
    return VisitRows<BacklogRow>(storage_.database(), range, search_row).status();
  }

  absl::Status ReadDeadLetters(const Durable& durable, uint64_t min_sequence, size_t limit,
                               std::vector<DeadLetter>& page) {
    const RowRange range{RowKind::kDeadLetter, durable.id(),
                         std::max(min_sequence, storage_.GetRowHints(durable).dead_letter_floor)};
    size_t page_bytes = 0;
    BlockReader reader(storage_.block_manager());
    const auto append_row = [&](uint64_t sequence, DeadLetterRow& row) -> absl::StatusOr<bool> {
      page_bytes += row.message.size + row.reason.size();
      const bool page_is_full = page_bytes > kMaxDeadLetterPageBytes || page.size() >= limit;
      if (page_is_full && !page.empty()) return false;
      const auto message = reader.ReadMessage(sequence, row.message.index);
      SUBGATE_RETURN_IF_ERROR(message.status());
      page.push_back(
          {durable::AppendGatewayFields(*message, sequence, row.message.failures, row.publish_time),
           static_cast<int64_t>(sequence), row.reason, row.dead_time});
      return true;
    };
    return VisitRows<DeadLetterRow>(storage_.database(), range, append_row).status();
  }

  absl::StatusOr<int64_t> RemoveDeadLetters(DurableRef ref, std::span<const int64_t> sequences,
                                            bool requeue) {
    // Distinct and in descending order, so that the lowest is removed first.
    std::vector<int64_t> remaining(sequences.begin(), sequences.end());
    std::ranges::sort(remaining, std::greater());
    remaining.erase(std::unique(remaining.begin(), remaining.end()), remaining.end());
    std::erase_if(remaining, [](int64_t sequence) { return sequence <= 0; });

    int64_t removed_count = 0;
    std::optional<RowRange> all_rows;
    SUBGATE_RETURN_IF_ERROR(RunJob(ref, [&](const DurablePtr& durable) -> absl::StatusOr<bool> {
      BacklogMutator mutator(storage_, *durable);
      if (sequences.empty()) {
        if (!all_rows)
          all_rows = {RowKind::kDeadLetter, durable->id(), 0, storage_.next_sequence()};
        return mutator.RemoveDeadLetters(*all_rows, requeue, removed_count);
      }
      for (size_t row_count = 0; row_count < kMaxRowsPerStep && !remaining.empty(); ++row_count) {
        const auto sequence = static_cast<uint64_t>(remaining.back());
        remaining.pop_back();
        RowRange row{RowKind::kDeadLetter, durable->id(), sequence, sequence + 1};
        SUBGATE_RETURN_IF_ERROR(mutator.RemoveDeadLetters(row, requeue, removed_count).status());
      }
      return remaining.empty();
    }));
    return removed_count;
  }

  EmbeddedStorage& storage_;
  durable::EngineState& state_;
  durable::EngineContext& engine_;
};

}  // namespace

std::unique_ptr<Durables> NewDurableAdmin(EmbeddedStorage& storage) {
  return std::make_unique<DurableAdmin>(storage);
}

}  // namespace subgate::embedded
