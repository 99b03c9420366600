// Maps patterns to the queues of their live subscribers.
#pragma once

#include <atomic>
#include <memory>
#include <mutex>
#include <shared_mutex>
#include <string>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/container/node_hash_map.h"
#include "server/router/subject_trie.h"
#include "server/router/subscriber_queue.h"

namespace subgate::router {

// The members of one queue group that subscribe to one pattern.
struct QueueGroup {
  std::vector<SubscriberQueue*> members;
  // Breaks ties between equally loaded members.
  mutable std::atomic<size_t> rotation = 0;
};

struct PatternSubscribers {
  std::string pattern;
  std::vector<SubscriberQueue*> plain;
  absl::node_hash_map<std::string, QueueGroup> groups;
};

// Thread-safe. A publisher takes the shared lock once for a whole batch.
class RoutingTable {
 public:
  // Holds the shared lock. While it exists, no queue is added or removed.
  class Reader {
   public:
    explicit Reader(const RoutingTable& table);
    const SubjectTrie<PatternSubscribers>& trie() const { return table_.trie_; }

   private:
    const RoutingTable& table_;
    std::shared_lock<std::shared_mutex> lock_;
  };

  void Add(const std::shared_ptr<SubscriberQueue>& queue);
  // Nothing is appended to `queue` after this returns.
  void Remove(const SubscriberQueue& queue);

  std::shared_ptr<SubscriberQueue> Find(uint64_t id) const;
  std::vector<std::shared_ptr<SubscriberQueue>> ListQueues(size_t min_unwritten_bytes) const;

 private:
  std::unique_lock<std::shared_mutex> LockExclusive();

  // std::shared_mutex lets overlapping readers starve a writer. A writer therefore holds
  // `turnstile_` while it waits, and new readers block on that.
  mutable std::mutex turnstile_;
  std::atomic<bool> writer_waiting_ = false;
  mutable std::shared_mutex mutex_;  // Guards all below.
  SubjectTrie<PatternSubscribers> trie_;
  absl::flat_hash_map<uint64_t, std::shared_ptr<SubscriberQueue>> queues_;
};

}  // namespace subgate::router
