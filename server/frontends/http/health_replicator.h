// Only the leader knows whether callbacks and follows are failing. It stores that information once
// a second, so that the other gateways can report it.
#pragma once

#include <functional>
#include <map>
#include <optional>
#include <string>

#include "server/frontends/http/leadership_monitor.h"
#include "server/frontends/http/record_store.h"

namespace subgate::websub {

struct Health {
  int state = 0;  // A value of v1::Callback::State or v1::Follow::State.
  std::string last_error = {};
};

// Used only on the event loop.
class HealthReplicator {
 public:
  using Entries = std::map<std::string, Health>;  // By id.

  // On the leader, `collect_entries` is called for the entries to store.
  HealthReplicator(Context& context, const LeadershipMonitor& leadership,
                   std::function<Entries()> collect_entries);

  // Returns the leader's entry for `id`, or `local_health` if this gateway is the leader or there
  // is no such entry.
  Health GetHealth(const std::string& id, Health local_health) const;

 private:
  void WriteSnapshot();
  void ReadSnapshot(const std::optional<std::string>& snapshot);

  const LeadershipMonitor& leadership_;
  const std::function<Entries()> collect_entries_;
  Entries leader_entries_;
  std::optional<std::string> written_snapshot_;  // Unset after another gateway has written one.
  RecordStore record_store_;
  OneShotTimer timer_;
};

}  // namespace subgate::websub
