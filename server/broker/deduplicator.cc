#include "server/broker/deduplicator.h"

#include <algorithm>
#include <cstring>
#include <utility>

#include "server/util/check.h"
#include "wire/error.h"

namespace subgate {
namespace {

template <typename Visit>
void ForEachFingerprint(std::string_view fingerprints, Visit visit) {
  while (fingerprints.size() >= sizeof(Fingerprint)) {
    Fingerprint id;
    std::memcpy(id.data(), fingerprints.data(), sizeof id);
    visit(id);
    fingerprints.remove_prefix(sizeof id);
  }
}

}  // namespace

Deduplicator::Transaction::Transaction(Deduplicator& deduplicator, const Batch& batch,
                                       std::span<MessageOutcome> outcomes)
    : deduplicator_(deduplicator) {
  using Lookup = DuplicateWindow::Lookup;
  for (uint32_t i = 0; i < batch.size(); ++i) {
    if (!batch.entry(i).has_id || batch.entry(i).is_reply) continue;
    message_indexes_.push_back(i);
    ids_.push_back(ComputeFingerprint(batch.subject(i), batch.GetView(i).id()));
  }
  if (ids_.empty()) return;

  lock_ = std::unique_lock(deduplicator.mutex_);
  deduplicator.window_.Expire(deduplicator.clock_.Now());
  const std::vector<Lookup> lookups = deduplicator.window_.FindAll(ids_);
  for (size_t i = 0; i < lookups.size(); ++i) {
    if (lookups[i] == Lookup::kAbsent) continue;
    // A first copy in the same batch counts as stored until RecordIds() has its outcome. `require`
    // is checked on that copy.
    outcomes[message_indexes_[i]] = {.stored = lookups[i] != Lookup::kLive, .duplicate = true};
    if (lookups[i] == Lookup::kStored && deduplicator.pending_batch_count_ > 0) {
      needs_barrier_ = true;
    }
    ++duplicate_count_;
  }
}

std::string Deduplicator::Transaction::RecordIds(std::span<MessageOutcome> outcomes) {
  std::string fingerprints;
  if (ids_.empty()) return fingerprints;
  SUBGATE_DCHECK(lock_.owns_lock());
  DuplicateWindow& window = deduplicator_.window_;
  const absl::Time now = deduplicator_.clock_.Now();
  for (size_t i = 0; i < ids_.size(); ++i) {
    MessageOutcome& outcome = outcomes[message_indexes_[i]];
    if (outcome.duplicate) {
      outcome.stored = window.Find(ids_[i]) == DuplicateWindow::Lookup::kStored;
    } else if (outcome.receivers > 0) {
      window.Add(ids_[i], outcome.stored, now);
      if (outcome.stored) fingerprints.append(reinterpret_cast<char*>(&ids_[i]), sizeof ids_[i]);
    }
  }
  deduplicator_.duplicate_messages_.Add(static_cast<int64_t>(duplicate_count_));
  return fingerprints;
}

Deduplicator::Transaction::StoreResultHandler Deduplicator::Transaction::BeginStore(
    const std::string& fingerprints) {
  if (fingerprints.empty() && !needs_barrier_) return std::identity();
  SUBGATE_DCHECK(lock_.owns_lock());
  if (!fingerprints.empty()) ++deduplicator_.pending_batch_count_;
  return [&deduplicator = deduplicator_, fingerprints, was_barrier = needs_barrier_,
          failure_count = deduplicator_.failed_batch_count_](absl::Status status) {
    return deduplicator.FinishStore(std::move(status), fingerprints, was_barrier, failure_count);
  };
}

Deduplicator::Deduplicator(absl::Duration lifetime, size_t capacity, const Environment& environment)
    : clock_(environment.clock),
      duplicate_messages_(environment.metrics.AddCounter(
          "subgate_duplicate_messages_total", "Messages that repeated a recent subject and id.")),
      window_(lifetime, capacity),
      collector_(
          environment.metrics.AddCollector([this](auto& families) { CollectMetrics(families); })) {}

void Deduplicator::RestoreIds(absl::Time store_time, std::string_view fingerprints) {
  const absl::Time now = clock_.Now();
  const absl::Duration age = std::max(clock_.WallTime() - store_time, absl::ZeroDuration());
  const std::scoped_lock lock(mutex_);
  last_restored_time_ = std::max(last_restored_time_, now - age);
  ForEachFingerprint(fingerprints, [&](const Fingerprint& id) {
    window_.Add(id, /*stored=*/true, last_restored_time_);
  });
  window_.Expire(now);
}

absl::Status Deduplicator::FinishStore(absl::Status status, std::string_view fingerprints,
                                       bool was_barrier, uint64_t earlier_failure_count) {
  const std::scoped_lock lock(mutex_);
  const bool first_copy_may_be_lost = was_barrier && failed_batch_count_ != earlier_failure_count;
  if (!fingerprints.empty()) {
    --pending_batch_count_;
    if (!status.ok()) {
      ++failed_batch_count_;
      ForEachFingerprint(fingerprints, [&](const Fingerprint& id) { window_.Remove(id); });
    }
  }
  if (!status.ok() || !first_copy_may_be_lost) return status;
  return wire::Error(wire::Reason::kStorageFailed,
                     "the write of an earlier copy of a message failed; publish the batch again");
}

void Deduplicator::CollectMetrics(std::vector<prometheus::MetricFamily>& families) {
  const std::scoped_lock lock(mutex_);
  const absl::Time now = clock_.Now();
  window_.Expire(now);
  metrics::AddGauge(families, "subgate_duplicate_ids", "Message ids in the duplicate window.",
                    static_cast<double>(window_.size()));
  metrics::AddGauge(families, "subgate_duplicate_window_seconds",
                    "The effective duplicate window. It is shorter than the setting while full.",
                    absl::ToDoubleSeconds(window_.GetEffectiveLifetime(now)));
}

}  // namespace subgate
