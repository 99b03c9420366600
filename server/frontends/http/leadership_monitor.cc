#include "server/frontends/http/leadership_monitor.h"

#include "server/util/log.h"

namespace subgate::websub {

LeadershipMonitor::LeadershipMonitor(Context& context)
    : is_leader_(!context.broker.metadata_store().shared()),
      weak_factory_(context.loop),
      elector_(context.broker.metadata_store(), context.environment.clock, "websub",
               weak_factory_.BindToLoop([this](bool is_leader) { SetLeader(is_leader); })) {}

void LeadershipMonitor::SetLeader(bool is_leader) {
  if (is_leader == is_leader_) return;
  is_leader_ = is_leader;
  Log(LogLevel::kInfo, is_leader ? "this gateway now leads" : "this gateway no longer leads",
      " WebSub's deliveries and follows");
  for (const Task& listener : listeners_) listener();
}

}  // namespace subgate::websub
