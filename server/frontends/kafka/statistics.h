// Extracts a client's health from librdkafka's statistics, since it has no events for that.
#pragma once

#include <cstdint>
#include <optional>
#include <set>
#include <string_view>

namespace subgate::bridges::kafka {

struct Statistics {
  // Parses the JSON document of the statistics callback. Returns nullopt if it is malformed.
  static std::optional<Statistics> Parse(std::string_view json, std::string_view topic);

  bool connected = false;  // To at least one broker.
  bool joined_group = false;
  // The group waits for the rebalance callback, which only rd_kafka_consumer_poll() calls.
  bool rebalance_pending = false;
  // The partitions of `topic` that have no leader, or no connection to it.
  std::set<int32_t> unreachable_partitions;
};

}  // namespace subgate::bridges::kafka
