// Creates and ends live subscriptions, and owns their routing table.
#pragma once

#include <atomic>
#include <memory>
#include <optional>
#include <string>

#include "server/router/cluster_relay.h"
#include "server/router/routing_table.h"
#include "wire/error.h"

namespace subgate::router {

// Thread-safe.
class SubscriberRegistry {
 public:
  SubscriberRegistry(size_t buffer_bytes, size_t table_bytes, const Environment& environment,
                     std::optional<ClusterRelay> relay);

  const Environment& environment() const { return environment_; }
  const RoutingTable& table() const { return table_; }
  // Null outside a cluster.
  const ClusterRelay* relay() const { return relay_ ? &*relay_ : nullptr; }
  std::string_view inbox_prefix() const {
    return relay_ ? relay_->inbox_prefix : wire::kInboxPrefix;
  }
  LiveMetrics& metrics() const { return *metrics_; }
  // CountsAsReceiver the slots of all requesters' pending requests.
  MemoryBudget& request_memory() { return request_memory_; }

  // `options` must have passed CheckSubscribeOptions().
  absl::StatusOr<std::shared_ptr<SubscriberQueue>> Open(SubscribeOptions options, Waker waker);
  // Ends the subscription at the client's request.
  void Unsubscribe(SubscriberQueue& queue);
  // Ends the subscription with an error made of `reason` and `detail`, and logs that.
  void Evict(SubscriberQueue& queue, wire::Reason reason, const std::string& detail);

  // See Broker.
  void ReportGap(const std::vector<std::string>& patterns);
  SubscriptionList List(size_t limit) const;

  // After this call, subscriptions that end are counted under the reason DRAINING.
  void BeginDrain() { draining_ = true; }

 private:
  // Returns the number of dropped messages, or nullopt if the subscription had already ended.
  std::optional<int64_t> End(SubscriberQueue& queue, wire::Reason reason,
                             const std::string& detail);
  // Routes `chunk` to the remaining members of `group`. Returns the number of dropped messages.
  int64_t Redistribute(Chunk chunk, std::string_view group);

  const size_t buffer_bytes_;
  const Environment environment_;
  const std::optional<ClusterRelay> relay_;
  const std::shared_ptr<LiveMetrics> metrics_;
  RoutingTable table_;
  MemoryBudget pattern_memory_;
  MemoryBudget request_memory_;
  std::atomic<uint64_t> last_id_ = 0;
  std::atomic<bool> draining_ = false;
};

// Returns the subscription's first pattern and its queue group, for an error or the log.
std::string DescribeSubscription(const SubscriberQueue& queue);

}  // namespace subgate::router
