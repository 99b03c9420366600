#include "server/frontends/kafka/workers.h"

#include <map>
#include <string>

namespace subgate::bridges::kafka {

WorkerList CreateWorkers(Bridge& bridge) {
  WorkerList workers;
  std::map<std::string, std::vector<const Route*>> routes_by_durable;
  for (const Route& route : bridge.options().routes) {
    if (route.is_inbound()) workers.push_back(CreateSource(bridge, route));
    if (route.is_outbound()) {
      routes_by_durable[bridge.options().GetDurableName(route)].push_back(&route);
    }
  }
  for (const auto& [durable, routes] : routes_by_durable) {
    workers.push_back(CreateSink(bridge, routes));
  }
  return workers;
}

}  // namespace subgate::bridges::kafka
