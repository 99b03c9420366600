// Tells the components on the event loop whether this gateway is the WebSub leader. On a NATS
// cluster, only the leader delivers to callbacks, expires leases, and fetches pinged and followed
// URLs. A gateway with the embedded backend is always the leader.
#pragma once

#include <utility>
#include <vector>

#include "server/broker/leader_elector.h"
#include "server/frontends/http/context.h"

namespace subgate::websub {

class LeadershipMonitor {
 public:
  explicit LeadershipMonitor(Context& context);

  bool is_leader() const { return is_leader_; }
  // Calls `listener` after each change of is_leader(). Listeners run in the order of these calls.
  void AddListener(Task listener) { listeners_.push_back(std::move(listener)); }
  // Stops renewing the lease, so that another gateway can become the leader.
  void Resign() { elector_.SetEligible(false); }

 private:
  void SetLeader(bool is_leader);

  bool is_leader_;
  std::vector<Task> listeners_;
  WeakCallbackFactory weak_factory_;
  LeaderElector elector_;
};

}  // namespace subgate::websub
