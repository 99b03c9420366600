// The live receivers of each message in one batch. A plan is computed first and committed second,
// so that a batch can still be rejected as a whole once its receivers are known.
#pragma once

#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/container/inlined_vector.h"
#include "server/router/cluster_relay.h"
#include "server/router/routing_table.h"

namespace subgate::router {

// What a publisher must wait for after its batch was delivered.
struct Backpressure {
  std::vector<std::shared_ptr<SubscriberQueue>> full_queues;
  bool over_budget = false;
  DelayedReceivers delayed_receivers;
  // Identifies the publisher in the log. Set only if `full_queues` is not empty.
  std::string publisher;

  bool requires_pause() const { return over_budget || !full_queues.empty(); }
};

// Holds the routing table's read lock until it is committed or destroyed.
class DeliveryPlan {
 public:
  struct Options {
    // For requests: the wall-clock time at which the first of them expires.
    absl::Time expires = absl::InfiniteFuture();
    // If set, only this queue group gets the messages.
    std::string_view only_group = {};
    // For messages from a cluster, one origin per message. A message arrives once for each pattern
    // that matches, and a subscriber receives only the copy for the first of its own patterns.
    std::span<const Origin* const> origins = {};
    // Whether a durable subscription stores any of the messages.
    bool has_stored_messages = false;
  };
  // A request, by its index in the batch, and the queue group member that receives it.
  struct Assignment {
    size_t index;
    SubscriberQueue* member;
  };

  // Adds each message's receivers to its outcome. For requests, only responders count. Replies are
  // skipped.
  DeliveryPlan(const RoutingTable& table, const Batch& batch, const Options& options,
               absl::Time now, std::span<MessageOutcome> outcomes);

  std::span<const Assignment> assignments() const { return assignments_; }
  // Returns a receiver that cannot accept an unpaced publish, or null.
  const SubscriberQueue* FindOverloadedQueue() const;
  // Whether any receiver paces its publishers when it is full.
  bool paced() const { return paced_; }
  bool has_replies() const { return has_replies_; }

  // Appends the messages to the receivers' queues, unlocks the table, and wakes the receivers.
  Backpressure Commit(MemoryBudget& budget, PublisherState* publisher) &&;

 private:
  // A half-open range of indexes in the batch.
  struct Range {
    uint32_t begin;
    uint32_t end;
    bool operator==(const Range&) const = default;
  };
  struct Target {
    SubscriberQueue* queue = nullptr;
    absl::InlinedVector<Range, 2> ranges;
    size_t bytes = 0;
    int64_t requests = 0;
    uint32_t last_match_id = 0;  // The last `match_id_` that found this target.
  };
  struct MatchedGroup {
    std::string_view name;
    const QueueGroup* group;
  };
  using Chunks = absl::InlinedVector<Chunk, 2>;

  bool for_requests() const { return options_.expires != absl::InfiniteFuture(); }
  bool CountsAsReceiver(const SubscriberQueue& queue) const {
    return !for_requests() || !queue.options().drop_oldest || !options_.origins.empty();
  }
  void PlanRun(Range run, std::span<MessageOutcome> outcomes);
  void DistributeRun(Range run, std::span<const MatchedGroup> parts,
                     std::span<MessageOutcome> outcomes);
  uint32_t FindOrAddTarget(SubscriberQueue* queue);
  size_t GetRangeBytes(Range range) const;
  void AddRange(Target& target, Range range);
  Chunks MakeChunks(const Target& target, MemoryBudget& budget);
  // `bytes` is the concatenation of the records in `ranges`.
  void SplitIntoChunks(Bytes bytes, std::span<const Range> ranges, Chunks& chunks) const;

  std::optional<RoutingTable::Reader> reader_;
  const Batch& batch_;
  const Options options_;
  const absl::Time now_;
  absl::InlinedVector<Target, 4> targets_;
  absl::flat_hash_map<SubscriberQueue*, uint32_t>
      target_indexes_;  // Empty while there are few targets.
  absl::InlinedVector<MatchedGroup, 4> matched_groups_;
  std::vector<Assignment> assignments_;
  size_t copied_bytes_ = 0;
  // Incremented for each match, so that a subscriber with several patterns is counted once.
  uint32_t match_id_ = 0;
  bool paced_ = false;
  bool has_replies_ = false;
};

}  // namespace subgate::router
