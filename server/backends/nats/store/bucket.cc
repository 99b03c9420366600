#include "server/backends/nats/store/bucket.h"

#include "absl/strings/str_cat.h"
#include "server/backends/nats/store/format.h"
#include "server/broker/fingerprint.h"
#include "server/util/status_macros.h"

namespace subgate::nats::js {
namespace {

constexpr Stream::Spec kStateStream{.name = "SUBGATE_STATE", .prefix = "$SG.state.", .keyed = true};
constexpr char kHintSubject[] = "$SG.changed";
constexpr absl::Duration kWriteTimeout = absl::Milliseconds(1500);
constexpr absl::Duration kElectionTime = absl::Seconds(10);
constexpr absl::Duration kCatchUpTime = absl::Seconds(2);
// Far longer than a gateway goes without reading before it reloads.
constexpr absl::Duration kDeletionLifetime = absl::Minutes(5);

// Keys are any bytes, and subjects are not.
std::string SubjectOfKey(std::string_view key) {
  std::string subject;
  for (const uint32_t word : ComputeFingerprint("key", key)) {
    absl::StrAppend(&subject, absl::Hex(word, absl::kZeroPad8));
  }
  return subject;
}

}  // namespace

Bucket::Bucket(Connection& connection, Clock& clock, std::string gateway,
               std::function<void(uint64_t)> hint)
    : connection_(connection),
      clock_(clock),
      gateway_(std::move(gateway)),
      stream_(connection, kStateStream),
      hints_(
          connection.Subscribe(kHintSubject, "", [hint = std::move(hint)](InboundMessage message) {
            if (uint64_t revision = 0; UnpackVersioned(message.data(), revision)) hint(revision);
          })) {}

void Bucket::Write(const Change& change, Stream::Appended done) {
  const std::string data = PackVersioned(gateway_, change.key, change.value, change.lifetime);
  if (data.size() > stream_.max_data_bytes() && connection_.CheckReady().ok()) {
    return done(wire::Error(wire::Reason::kLimitReached,
                            absl::StrCat("a record of ", data.size(),
                                         " bytes is too large for NATS; raise its max_payload")));
  }
  stream_.Write({.subject = SubjectOfKey(change.key),
                 .data = data,
                 .replaces = change.replaces,
                 .lifetime = change.value ? change.lifetime : kDeletionLifetime},
                kWriteTimeout,
                [&connection = connection_, quiet = change.quiet,
                 done = std::move(done)](absl::StatusOr<uint64_t> revision) {
                  if (revision.ok() && !quiet) {
                    connection.Publish({.subject = kHintSubject, .data = PackVersioned(*revision)},
                                       {});
                  }
                  done(std::move(revision));
                });
}

absl::StatusOr<uint64_t> Bucket::Write(const Change& change) {
  return Await<absl::StatusOr<uint64_t>>([&](const auto& done) { Write(change, done); });
}

absl::Status Bucket::Persist(const std::function<absl::Status()>& attempt) {
  const absl::Time deadline = clock_.Now() + kElectionTime;
  while (true) {
    absl::Status status = attempt();
    if (status.ok() || !wire::ReasonOf(status).empty()) {
      if (!absl::IsUnavailable(status) || !connection_.CheckReady().ok()) return status;
    } else if (!absl::IsAborted(status)) {
      return wire::Error(wire::Reason::kStorageFailed, std::string(status.message()));
    }
    if (clock_.Now() >= deadline || !hurry_.Sleep(absl::Milliseconds(50))) {
      return Unavailable(std::string(status.message()));
    }
  }
}

absl::Status Bucket::CatchUp(uint64_t revision) {
  absl::Time deadline = clock_.Now() + kCatchUpTime;
  for (int failures = 0, misses = 0;;) {
    absl::Status status;
    {
      const Lock lock(reading_);
      const uint64_t before = cursor_;
      if (cursor_ < revision || more_) status = ReadPage(failures);
      if (cursor_ >= revision && !more_) return absl::OkStatus();
      if (cursor_ > before) {
        deadline = clock_.Now() + kCatchUpTime;
        continue;
      }
    }
    failures += status.ok() ? 0 : 1;
    const absl::Duration pause = absl::Microseconds(100 << std::min(misses++, 9));
    if (clock_.Now() < deadline && hurry_.Sleep(pause)) continue;
    return status.ok() ? Unavailable("JetStream's replicas are behind; check the NATS cluster")
                       : status;
  }
}

absl::Status Bucket::Poll() {
  {
    const Lock lock(reading_);
    SUBGATE_RETURN_IF_ERROR(ReadPage(0));
  }
  return CatchUp(0);
}

absl::Status Bucket::Sync() {
  const absl::StatusOr<std::optional<Record>> last = stream_.Last();
  SUBGATE_RETURN_IF_ERROR(last.status());
  return CatchUp(last->has_value() ? (*last)->sequence : 0);
}

absl::Status Bucket::Reload(uint64_t revision) {
  {
    const Lock reading(reading_);
    // One that was cut short goes on, unless the stream has been made anew.
    if (reload_until_ == 0 || revision <= cursor_) {
      cursor_ = 0;
      const Lock lock(mutex_);
      for (auto& [key, slot] : slots_) slot.doubted = true;
    }
    reload_until_ = revision;
    more_ = true;
  }
  return CatchUp(revision);
}

absl::Status Bucket::ReadPage(int attempt) {
  const absl::StatusOr<Stream::Page> page = stream_.Read(">", cursor_ + 1, ReadPatience(attempt));
  SUBGATE_RETURN_IF_ERROR(page.status());
  for (const Record& record : page->records) Apply(record);
  if (!page->records.empty()) {
    cursor_ = page->records.back().sequence;
    more_ = page->more;
  }
  const bool reloaded = reload_until_ != 0 && cursor_ >= reload_until_ && !more_;
  if (reloaded || clock_.Now() >= next_sweep_) {
    next_sweep_ = clock_.Now() + absl::Seconds(30);
    Sweep(reloaded);
  }
  if (reloaded) {
    reload_until_ = 0;
    Notify({});
  }
  return absl::OkStatus();
}

void Bucket::Apply(const Record& record) {
  std::string_view writer;
  std::string key;
  std::optional<std::string> value;
  absl::Duration lifetime;
  // Probes of connections are empty.
  if (!UnpackVersioned(record.data, writer, key, value, lifetime)) return;
  {
    const Lock lock(mutex_);
    if (!value) {
      slots_.erase(key);
    } else {
      Slot& slot = slots_[key];
      slot.doubted = false;
      if (slot.entry.revision == record.sequence && slot.entry.value == *value) return;
      slot.entry = {*value, record.sequence, clock_.Now(), lifetime};
    }
  }
  Notify({.key = key, .value = value ? &*value : nullptr, .own = writer == gateway_});
}

// JetStream leaves no record of an expiry.
void Bucket::Sweep(bool doubted) {
  std::vector<std::string> gone;
  {
    const Lock lock(mutex_);
    const absl::Time now = clock_.Now();
    for (const auto& [key, slot] : slots_) {
      const Entry& entry = slot.entry;
      const bool expired =
          entry.lifetime > absl::ZeroDuration() && now > entry.seen + entry.lifetime;
      if (expired || (doubted && slot.doubted)) gone.push_back(key);
    }
    for (const std::string& key : gone) slots_.erase(key);
  }
  for (const std::string& key : gone) Notify({.key = key});
}

void Bucket::Notify(const Event& event) {
  const Lock lock(observers_mutex_);
  for (const auto& [prefix, observer] : observers_) {
    if (event.key.empty() || event.key.starts_with(prefix)) observer(event);
  }
}

uint64_t Bucket::cursor() {
  const Lock lock(reading_);
  return cursor_;
}

std::optional<Bucket::Entry> Bucket::Find(std::string_view key) {
  const Lock lock(mutex_);
  const auto found = slots_.find(key);
  return found == slots_.end() ? std::nullopt : std::optional(found->second.entry);
}

std::vector<std::pair<std::string, Bucket::Entry>> Bucket::List(std::string_view prefix) {
  std::vector<std::pair<std::string, Entry>> entries;
  const Lock lock(mutex_);
  for (auto next = slots_.lower_bound(prefix);
       next != slots_.end() && next->first.starts_with(prefix); ++next) {
    entries.emplace_back(next->first, next->second.entry);
  }
  return entries;
}

std::shared_ptr<void> Bucket::Observe(std::string prefix, Observer observer) {
  const Lock lock(observers_mutex_);
  const auto position =
      observers_.emplace(observers_.end(), std::move(prefix), std::move(observer));
  return {this, [position](Bucket* bucket) {
            const Lock lock(bucket->observers_mutex_);
            bucket->observers_.erase(position);
          }};
}

}  // namespace subgate::nats::js
