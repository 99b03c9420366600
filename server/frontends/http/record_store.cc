#include "server/frontends/http/record_store.h"

#include <algorithm>
#include <iterator>
#include <memory>
#include <set>
#include <utility>

#include "server/frontends/http/crypto.h"
#include "server/util/log.h"
#include "server/util/status_macros.h"

namespace subgate::websub {
namespace {

absl::Status WriteRecordBlocking(MetadataStore& store, const std::string& key,
                                 const std::optional<std::string>& record,
                                 const RecordStore::WriteHooks& hooks) {
  if (hooks.before) SUBGATE_RETURN_IF_ERROR(hooks.before());
  if (record) {
    SUBGATE_RETURN_IF_ERROR(store.Put(key, *record));
  } else if (hooks.should_delete) {
    SUBGATE_RETURN_IF_ERROR(store.DeleteIf(key, hooks.should_delete));
  } else {
    SUBGATE_RETURN_IF_ERROR(store.Delete(key));
  }
  return hooks.after ? hooks.after() : absl::OkStatus();
}

}  // namespace

absl::StatusOr<RecordStore::Records> RecordStore::Load(MetadataStore& store,
                                                       const std::string& prefix) {
  auto rows = store.List(prefix);
  if (!rows.ok()) return rows.status();
  Records records;
  for (auto& [key, value] : *rows) records[key.substr(prefix.size())] = std::move(value);
  return records;
}

RecordStore::RecordStore(Context& context, std::string prefix, const Records& loaded_records,
                         ChangeListener listener)
    : context_(context),
      prefix_(std::move(prefix)),
      listener_(std::move(listener)),
      retry_timer_(context),
      weak_factory_(context.loop) {
  if (!is_shared()) return;
  known_records_ = loaded_records;
  const auto refresh_key = weak_factory_.BindToLoop([this](const std::string& key) {
    if (key.empty()) return RefreshAll(nullptr);
    Refresh(key.substr(prefix_.size()), nullptr);
  });
  watch_ = context.broker.metadata_store().Watch(
      prefix_, [refresh_key](std::string_view key) { refresh_key(std::string(key)); });
  RefreshAll(nullptr);  // Finds the changes between Load() and Watch().
}

void RecordStore::Write(const std::string& id, std::optional<std::string> record,
                        StatusCallback done, WriteHooks hooks) {
  if (is_shared() && record) {
    // The nonce makes a record that is deleted and created again differ from the original.
    *record += "&edition=" + GenerateRandomToken();
    known_records_[id] = *record;
  } else {
    known_records_.erase(id);
  }
  ++pending_write_counts_[id];
  const auto finish =
      weak_factory_.BindToLoop([this, id, done = std::move(done)](const absl::Status& status) {
        int& pending_count = pending_write_counts_.at(id);
        --pending_count;
        if (pending_count == 0) pending_write_counts_.erase(id);
        if (!status.ok()) {
          Log(LogLevel::kError, "cannot store ", prefix_, id, ": ", status.message());
        }
        // The stored record takes precedence if this write failed or lost a race.
        Refresh(id, nullptr);
        if (done) done(status);
      });
  context_.worker_pool.Post(id, [&store = context_.broker.metadata_store(), key = prefix_ + id,
                                 record = std::move(record), hooks = std::move(hooks), finish] {
    finish(WriteRecordBlocking(store, key, record, hooks));
  });
}

void RecordStore::Refresh(const std::string& id, std::function<void(bool)> done) {
  if (!is_shared()) {
    if (done) done(false);
    return;
  }
  using ReadResult = absl::StatusOr<std::optional<std::string>>;
  const auto finish =
      weak_factory_.BindToLoop([this, id, done = std::move(done)](const ReadResult& result) {
        if (!result.ok()) ScheduleRetry();
        const bool changed = !result.ok() || ApplyReadResult(id, *result);
        if (done) done(changed);
      });
  context_.worker_pool.Post(id, [&store = context_.broker.metadata_store(), key = prefix_ + id,
                                 finish] { finish(store.Get(key)); });
}

void RecordStore::RefreshAll(StatusCallback done) {
  if (!is_shared()) {
    if (done) done(absl::OkStatus());
    return;
  }
  next_listing_waiters_.push_back(std::move(done));
  if (!is_listing_) StartListing();
}

bool RecordStore::ApplyReadResult(const std::string& id, const std::optional<std::string>& record) {
  const auto known = known_records_.find(id);
  const bool is_unchanged = known == known_records_.end() ? !record : known->second == record;
  if (is_unchanged || pending_write_counts_.contains(id)) return false;
  if (record) {
    known_records_[id] = *record;
  } else {
    known_records_.erase(known);
  }
  listener_(id, record);
  return true;
}

// Anonymous requests can cause a listing, so only one runs at a time.
void RecordStore::StartListing() {
  is_listing_ = !next_listing_waiters_.empty();
  if (!is_listing_) return;
  const auto finish = weak_factory_.BindToLoop(
      [this, waiters = std::exchange(next_listing_waiters_, {})](
          const absl::StatusOr<Records>& listing) { HandleListing(listing, waiters); });
  context_.worker_pool.Post(prefix_, [&store = context_.broker.metadata_store(), prefix = prefix_,
                                      finish] { finish(Load(store, prefix)); });
}

// A listing is not ordered with the writes, so it only selects the records to read again.
void RecordStore::HandleListing(const absl::StatusOr<Records>& listing,
                                const std::vector<StatusCallback>& waiters) {
  std::set<std::string> differing_ids;
  if (listing.ok()) {
    std::vector<std::pair<std::string, std::string>> differences;
    std::ranges::set_symmetric_difference(*listing, known_records_,
                                          std::back_inserter(differences));
    for (const auto& [id, record] : differences) differing_ids.insert(id);
  } else {
    ScheduleRetry();
  }
  const auto remaining_count = std::make_shared<size_t>(differing_ids.size() + 1);
  const auto count_down = [this, waiters, status = listing.status(), remaining_count](bool) {
    --*remaining_count;
    if (*remaining_count > 0) return;
    for (const StatusCallback& done : waiters) {
      if (done) done(status);
    }
    StartListing();
  };
  for (const std::string& id : differing_ids) Refresh(id, count_down);
  count_down(false);
}

void RecordStore::ScheduleRetry() {
  retry_timer_.Start(absl::Seconds(1), [this] { RefreshAll(nullptr); });
}

}  // namespace subgate::websub
