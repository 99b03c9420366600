#include "server/frontends/http/health_replicator.h"

#include <utility>

#include "absl/strings/str_cat.h"
#include "server/frontends/http/records.h"

namespace subgate::websub {
namespace {

// Percent-encoding can triple this size, and the result must fit in one NATS message.
constexpr size_t kMaxSnapshotBytes = 256 << 10;

}  // namespace

HealthReplicator::HealthReplicator(Context& context, const LeadershipMonitor& leadership,
                                   std::function<Entries()> collect_entries)
    : leadership_(leadership),
      collect_entries_(std::move(collect_entries)),
      record_store_(context, kHealthKeyPrefix, {},
                    [this](const std::string& /*id*/, const std::optional<std::string>& snapshot) {
                      ReadSnapshot(snapshot);
                    }),
      timer_(context) {
  if (record_store_.is_shared()) WriteSnapshot();
}

Health HealthReplicator::GetHealth(const std::string& id, Health local_health) const {
  const auto found = leader_entries_.find(id);
  if (leadership_.is_leader() || found == leader_entries_.end()) return local_health;
  return found->second;
}

// A snapshot is a form. Each field's name is an id, and its value is the state as one digit
// followed by the error.
void HealthReplicator::WriteSnapshot() {
  timer_.Start(absl::Seconds(1), [this] { WriteSnapshot(); });
  if (!leadership_.is_leader()) return;
  http::Form form;
  size_t total_bytes = 0;
  for (const auto& [id, health] : collect_entries_()) {
    total_bytes += id.size() + health.last_error.size();
    if (total_bytes > kMaxSnapshotBytes) break;
    form.fields.emplace_back(id, absl::StrCat(health.state, health.last_error));
  }
  std::string snapshot = form.Encode();
  if (snapshot == written_snapshot_) return;
  written_snapshot_ = std::move(snapshot);
  record_store_.Write("latest", written_snapshot_, nullptr);
}

void HealthReplicator::ReadSnapshot(const std::optional<std::string>& snapshot) {
  leader_entries_.clear();
  written_snapshot_.reset();
  const http::Form form = http::Form::Parse(snapshot.value_or(""));
  for (const auto& [id, value] : form.fields) {
    if (!value.empty()) leader_entries_[id] = {value.front() - '0', value.substr(1)};
  }
}

}  // namespace subgate::websub
