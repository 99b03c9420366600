#include "server/backends/nats/store/shared_state.h"

#include "server/backends/nats/store/keys.h"
#include "server/util/status_macros.h"

namespace subgate::nats::js {
namespace {

// Only to clear away the leases that nobody wants any more.
constexpr absl::Duration kLeaseRecordLifetime = absl::Minutes(1);

}  // namespace

absl::Status SharedState::Put(std::string_view key, std::string_view value) {
  return Set(key, std::string(value));
}

absl::Status SharedState::Delete(std::string_view key) { return Set(key, std::nullopt); }

absl::Status SharedState::DeleteIf(std::string_view key,
                                   const std::function<bool(std::string_view)>& predicate) {
  const std::string bucket_key = kEdgeKey + std::string(key);
  return bucket_.Persist([&] {
    // The write is ABORTED if another gateway has changed the key since the read.
    while (true) {
      SUBGATE_RETURN_IF_ERROR(bucket_.Sync());
      const std::optional<Bucket::Entry> entry = bucket_.Find(bucket_key);
      if (!entry || !predicate(entry->value)) return absl::OkStatus();
      absl::Status status =
          bucket_.Write({.key = bucket_key, .value = std::nullopt, .replaces = entry->revision})
              .status();
      if (!absl::IsAborted(status)) return status;
    }
  });
}

absl::Status SharedState::Set(std::string_view key, const std::optional<std::string>& value) {
  return bucket_.Persist(
      [&] { return bucket_.Write({.key = kEdgeKey + std::string(key), .value = value}).status(); });
}

absl::StatusOr<std::optional<std::string>> SharedState::Get(std::string_view key) {
  SUBGATE_RETURN_IF_ERROR(bucket_.Persist([&] { return bucket_.Sync(); }));
  std::optional<Bucket::Entry> entry = bucket_.Find(kEdgeKey + std::string(key));
  if (!entry) return std::nullopt;
  return std::move(entry->value);
}

absl::StatusOr<std::vector<std::pair<std::string, std::string>>> SharedState::List(
    std::string_view prefix) {
  SUBGATE_RETURN_IF_ERROR(bucket_.Persist([&] { return bucket_.Sync(); }));
  std::vector<std::pair<std::string, std::string>> rows;
  for (auto& [key, entry] : bucket_.List(kEdgeKey + std::string(prefix))) {
    rows.emplace_back(key.substr(kEdgeKey.size()), std::move(entry.value));
  }
  return rows;
}

ScopedHandle SharedState::Watch(std::string_view prefix,
                                std::function<void(std::string_view)> changed) {
  auto observer = bucket_.Observe(
      kEdgeKey + std::string(prefix), [changed = std::move(changed)](const Bucket::Event& event) {
        if (event.own) return;
        changed(event.key.empty() ? "" : event.key.substr(kEdgeKey.size()));
      });
  return ScopedHandle([observer]() mutable { observer.reset(); });
}

// Clocks are never compared: a lease is over once this gateway has seen the same record for
// kLeaseDuration, and it is taken only if that record is still the last.
absl::StatusOr<bool> SharedState::AcquireLease(std::string_view name) {
  Bucket::Change change{.key = kLeaseKey + std::string(name),
                        .value = bucket_.gateway(),
                        .lifetime = kLeaseRecordLifetime,
                        .quiet = true};
  // The first try may rest on an old copy, and the second on a record that has expired.
  for (int attempt = 0; attempt < 3; ++attempt) {
    const std::optional<Bucket::Entry> held = bucket_.Find(change.key);
    const bool foreign = held && !held->value.empty() && held->value != bucket_.gateway();
    if (foreign && clock_.Now() < held->seen + kLeaseDuration) return false;
    change.replaces = held && attempt < 2 ? held->revision : 0;
    const absl::StatusOr<uint64_t> revision = bucket_.Write(change);
    if (revision.ok()) return true;
    if (!absl::IsAborted(revision.status())) return revision.status();
    SUBGATE_RETURN_IF_ERROR(bucket_.Sync());
  }
  return false;
}

void SharedState::GiveUpLeases() {
  if (!bucket_.Sync().ok()) return;
  for (const auto& [key, entry] : bucket_.List(kLeaseKey)) {
    if (entry.value != bucket_.gateway()) continue;
    bucket_.Write(
        {.key = key, .value = "", .replaces = entry.revision, .lifetime = kLeaseRecordLifetime},
        [](const auto&) {});
  }
}

}  // namespace subgate::nats::js
