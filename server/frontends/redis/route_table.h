// Resolves a channel or a subject against all routes of one Redis bridge.
#pragma once

#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "server/frontends/bridge/bridge.h"
#include "server/frontends/bridge/name_map.h"

namespace subgate::bridges::redis {

// Every matching route applies, but routes that map to the same name yield one target. Results are
// cached, and a returned reference is valid until the next call. Not thread-safe.
class RouteTable {
 public:
  struct InboundTarget {
    const Route* route;
    absl::StatusOr<std::string> subject;
  };
  struct InboundChannel {
    std::string hop;
    std::vector<InboundTarget> targets = {};
  };
  struct OutboundTarget {
    absl::StatusOr<std::string> channel;
    std::string hop = {};
    // The number of the bridge's own Redis subscriptions that match `channel`.
    int echo_count = 0;
  };

  explicit RouteTable(const Bridge& bridge);

  // The channels to subscribe to. Those that contain a `*` are patterns.
  const std::set<std::string>& redis_subscriptions() const { return redis_subscriptions_; }
  const std::vector<std::string>& inbound_subjects() const { return inbound_subjects_; }
  const std::vector<std::string>& outbound_subjects() const { return outbound_subjects_; }

  const InboundChannel& ResolveChannel(std::string_view channel);
  const std::vector<OutboundTarget>& ResolveSubject(std::string_view subject);

 private:
  // Cleared completely when it is full. Unlike LruCache, a hit neither copies the key nor writes.
  template <typename Value>
  class Cache {
   public:
    template <typename Compute>
    const Value& GetOrCompute(std::string_view key, Compute compute);

   private:
    absl::flat_hash_map<std::string, Value> values_;
    size_t estimated_bytes_ = 0;
  };

  const Bridge& bridge_;
  std::vector<NameMap> name_maps_;
  std::set<std::string> redis_subscriptions_;
  std::vector<std::string> inbound_subjects_;
  std::vector<std::string> outbound_subjects_;
  Cache<InboundChannel> channel_cache_;
  Cache<std::vector<OutboundTarget>> subject_cache_;
};

}  // namespace subgate::bridges::redis
