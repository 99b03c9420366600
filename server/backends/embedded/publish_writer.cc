#include "server/backends/embedded/publish_writer.h"

#include <algorithm>

namespace subgate::embedded {
namespace {

// A commit takes no more publishes once their cost has reached this.
constexpr size_t kMaxCommitCost = size_t{8} << 20;

durable::IndexRanges MergeRangeLists(std::span<const durable::IndexRanges* const> range_lists) {
  durable::IndexRanges merged;
  for (const durable::IndexRanges* ranges : range_lists) {
    merged.insert(merged.end(), ranges->begin(), ranges->end());
  }
  std::ranges::sort(merged, {}, &durable::IndexRange::begin);
  return merged;
}

}  // namespace

size_t EstimatePublishCost(const PendingPublish& publish) {
  constexpr size_t kPublishCost = 256;
  constexpr size_t kMatchCost = 64;
  constexpr size_t kRowCost = 256;
  constexpr size_t kMessageReferenceCost = 2;
  size_t cost = kPublishCost + publish.batch.bytes().size() + publish.fingerprints.size();
  if (publish.plan == nullptr) return cost;
  cost += sizeof(DurablePtr) * publish.plan->unshared_durable_count();
  for (const durable::SubjectMatch& match : publish.plan->matches()) {
    // Publishes that share a block also share its rows, so each pays for its fraction of them.
    const size_t durable_count = match.set->size();
    cost += kMatchCost + durable_count * match.message_count * kMessageReferenceCost +
            durable_count * kRowCost * match.message_bytes / kMaxBlockBytes;
  }
  return cost;
}

void PublishWriter::TakePublishes(durable::ClockSnapshot now) {
  now_ = now;
  publishes_ = storage_.queue().TakePublishes(kMaxCommitCost);
  for (const PendingPublish& publish : publishes_) {
    if (publish.plan == nullptr) continue;
    for (const durable::SubjectMatch& match : publish.plan->matches()) AddRecipients(*match.set);
  }
}

void PublishWriter::AddRecipients(const durable::DurableSet& set) {
  const auto [members, is_new_set] = recipient_indexes_by_set_.try_emplace(&set);
  if (!is_new_set) return;
  if (recipients_.empty()) {
    recipients_.reserve(set.size());
    recipient_indexes_.reserve(set.size());
  }
  for (const DurablePtr& durable : set.durables()) {
    // Only the storage thread deletes durables, so this does not change during the commit.
    if (durable->deleted()) continue;
    const auto [index, is_new] = recipient_indexes_.try_emplace(durable.get(), recipients_.size());
    if (is_new) {
      recipients_.push_back({.durable = durable.get(),
                             .has_retention = durable->config().retention > absl::ZeroDuration(),
                             .old_counts = durable->counts()});
    }
    members->second.push_back(index->second);
  }
}

void PublishWriter::StageRows() {
  size_t remaining_bytes = 0;
  for (const PendingPublish& publish : publishes_) remaining_bytes += publish.batch.bytes().size();
  BlockBuilder builder(storage_.next_sequence());
  std::string fingerprints;
  std::vector<const durable::SubjectMatch*> matches;
  for (const PendingPublish& publish : publishes_) {
    fingerprints += publish.fingerprints;
    matches.clear();
    if (publish.plan != nullptr) {
      for (const durable::SubjectMatch& match : publish.plan->matches()) {
        if (!recipient_indexes_by_set_.at(match.set.get()).empty()) matches.push_back(&match);
      }
    }
    sequences_.push_back(builder.AddBatch(publish.batch, matches, remaining_bytes));
    remaining_bytes -= publish.batch.bytes().size();
  }
  storage_.set_next_sequence(builder.next_sequence());

  old_deduplication_log_end_ = storage_.deduplication_log().end_offset();
  storage_.deduplication_log().Append(now_.wall, fingerprints);
  for (NewBlock& block : std::move(builder).TakeBlocks()) StageBlock(std::move(block));
  for (const Recipient& recipient : recipients_) {
    CountsRow counts = recipient.old_counts;
    counts += recipient.added_counts;
    PutRow(storage_.database(), EncodeRowKey(RowKind::kCounts, 0, recipient.durable->id()), counts);
  }
}

void PublishWriter::StageBlock(NewBlock new_block) {
  StagedBlock& block =
      blocks_.emplace_back(StagedBlock{new_block.number, std::move(new_block.messages)});
  for (const auto& [set, ranges] : new_block.ranges_by_set) {
    for (const uint32_t recipient_index : recipient_indexes_by_set_.at(set)) {
      RangeLists& range_lists = recipients_[recipient_index].range_lists;
      if (range_lists.empty()) block.rows.push_back({.recipient_index = recipient_index});
      range_lists.push_back(&ranges);
    }
  }

  struct EncodedRow {
    uint32_t ranges_index = 0;
    std::string value;
    int64_t message_count = 0;
    int64_t message_bytes = 0;
  };
  absl::flat_hash_map<RangeLists, EncodedRow> encoded_rows;
  BlockUsageRow usage{.stored_bytes = new_block.writer.message_bytes()};
  std::vector<uint32_t> durable_ids;
  for (RowRef& row_ref : block.rows) {
    Recipient& recipient = recipients_[row_ref.recipient_index];
    const auto [entry, inserted] = encoded_rows.try_emplace(recipient.range_lists);
    EncodedRow& encoded = entry->second;
    if (inserted) {
      const auto ranges_index = static_cast<uint32_t>(block.distinct_ranges.size());
      block.distinct_ranges.push_back(MergeRangeLists(recipient.range_lists));
      const BacklogRow row = MakeRow(block, ranges_index);
      encoded = {ranges_index, EncodeRow(row), std::ssize(row.messages), row.message_bytes()};
    }
    recipient.range_lists.clear();
    row_ref.ranges_index = encoded.ranges_index;

    const uint32_t id = recipient.durable->id();
    durable_ids.push_back(id);
    storage_.database().Put(ColumnFamily::kIndex, EncodeRowKey(RowKind::kBacklog, id, block.number),
                            encoded.value);
    recipient.added_counts.backlog_count += encoded.message_count;
    recipient.added_counts.backlog_bytes += encoded.message_bytes;
    usage.referenced_bytes += encoded.message_bytes;
    if (!recipient.has_retention) continue;
    storage_.database().Put(ColumnFamily::kIndex,
                            EncodeRowKey(RowKind::kRetained, id, block.number), encoded.value);
    recipient.added_counts.retained_bytes += encoded.message_bytes;
    usage.referenced_bytes += encoded.message_bytes;
  }
  stored_bytes_ += usage.stored_bytes;
  block.encoded = std::move(new_block.writer).Finish(durable_ids);
  storage_.block_manager().AddBlock(block.number, block.encoded, usage);
}

BacklogRow PublishWriter::MakeRow(const StagedBlock& block, uint32_t ranges_index) const {
  BacklogRow row{.publish_time = now_.wall};
  for (const durable::IndexRange range : block.distinct_ranges[ranges_index]) {
    row.messages.insert(row.messages.end(), block.messages.begin() + range.begin,
                        block.messages.begin() + range.end);
  }
  return row;
}

void PublishWriter::StageUndo() {
  Database& database = storage_.database();
  storage_.deduplication_log().TruncateTo(old_deduplication_log_end_);
  for (const StagedBlock& block : blocks_) {
    storage_.block_manager().RemoveBlock(block.number, 0);
    for (const RowRef& row_ref : block.rows) {
      const uint32_t id = recipients_[row_ref.recipient_index].durable->id();
      database.Delete(ColumnFamily::kIndex, EncodeRowKey(RowKind::kBacklog, id, block.number));
      database.Delete(ColumnFamily::kIndex, EncodeRowKey(RowKind::kRetained, id, block.number));
    }
  }
  for (const Recipient& recipient : recipients_) {
    PutRow(database, EncodeRowKey(RowKind::kCounts, 0, recipient.durable->id()),
           recipient.old_counts);
  }
}

void PublishWriter::Finish(bool committed) {
  storage_.queue().ReleasePublishCost(publishes_);
  std::vector<durable::AdmissionPlan*> plans;
  for (const PendingPublish& publish : publishes_) {
    if (publish.plan != nullptr) plans.push_back(publish.plan.get());
  }
  durable::AdmissionPlan::ReleaseCapacity(storage_.engine(), plans);
  if (!committed) return;

  for (StagedBlock& block : blocks_) AppendToWindows(block);
  for (size_t i = 0; i < publishes_.size(); ++i) {
    PendingPublish& publish = publishes_[i];
    if (!publish.on_confirmed) continue;
    if (publish.plan == nullptr) {
      storage_.engine().confirmations().AddRequest(
          {.on_confirmed = std::move(publish.on_confirmed)});
    } else {
      publish.plan->StartWaiting(sequences_[i], publish.start_time,
                                 std::move(publish.on_confirmed));
    }
  }
  const absl::Time now = storage_.state().clock().Now();
  for (const Recipient& recipient : recipients_) {
    recipient.durable->CountAppended(recipient.added_counts, now_.wall);
    recipient.durable->Update(now);
  }
}

// The durables whose consumers have caught up receive the block without reading it back.
void PublishWriter::AppendToWindows(StagedBlock& block) {
  bool is_loaded = false;
  for (const RowRef& row_ref : block.rows) {
    Durable& durable = *recipients_[row_ref.recipient_index].durable;
    if (!durable.NotifyRowAppended(block.number)) continue;
    durable.LoadAppendedRow(block.number, MakeRow(block, row_ref.ranges_index), now_);
    is_loaded = true;
  }
  if (is_loaded)
    storage_.block_cache().Insert(block.number, Block::Parse(std::move(block.encoded)));
}

void PublishWriter::RunCallbacks(const absl::Status& status) {
  for (PendingPublish& publish : publishes_) {
    // Each batch is freed as soon as its publisher may send another.
    const PendingPublish finished = std::move(publish);
    finished.on_stored(status);
  }
}

}  // namespace subgate::embedded
