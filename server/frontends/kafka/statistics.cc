#include "server/frontends/kafka/statistics.h"

#include <nlohmann/json.hpp>
#include <string>

namespace subgate::bridges::kafka {

std::optional<Statistics> Statistics::Parse(std::string_view json, std::string_view topic) {
  using Json = nlohmann::json;
  Json document = Json::parse(json, nullptr, /*allow_exceptions=*/false);
  if (!document.is_object()) return std::nullopt;
  Statistics statistics;
  std::set<Json> connected_broker_ids;
  for (Json& broker : document["brokers"]) {
    if (broker["state"] != "UP") continue;
    statistics.connected = true;
    // A logical broker is a separate connection to the group coordinator.
    if (broker["source"] != "logical" && broker["nodeid"] >= 0) {
      connected_broker_ids.insert(broker["nodeid"]);
    }
  }
  for (Json& partition : document["topics"][std::string(topic)]["partitions"]) {
    if (!connected_broker_ids.contains(partition["broker"])) {
      statistics.unreachable_partitions.insert(partition.value("partition", -1));
    }
  }
  const Json join_state = document["cgrp"]["join_state"];
  statistics.joined_group = document["cgrp"]["state"] == "up" && join_state == "steady";
  statistics.rebalance_pending =
      join_state == "wait-assign-call" || join_state == "wait-unassign-call";
  return statistics;
}

}  // namespace subgate::bridges::kafka
