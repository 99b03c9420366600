#include "server/frontends/redis/route_table.h"

#include <algorithm>
#include <utility>

#include "server/router/patterns.h"
#include "wire/text.h"

namespace subgate::bridges::redis {

template <typename Value>
template <typename Compute>
const Value& RouteTable::Cache<Value>::GetOrCompute(std::string_view key, Compute compute) {
  constexpr size_t kMaxBytes = 4 << 20;
  if (const auto found = values_.find(wire::ToAbsl(key)); found != values_.end()) {
    return found->second;
  }
  if (estimated_bytes_ > kMaxBytes) *this = {};
  estimated_bytes_ += 256 + 4 * key.size();
  return values_.emplace(key, compute()).first->second;
}

RouteTable::RouteTable(const Bridge& bridge) : bridge_(bridge) {
  for (const Route& route : bridge.options().routes) {
    name_maps_.emplace_back(route);
    if (route.is_inbound()) {
      redis_subscriptions_.insert(route.channel);
      inbound_subjects_.push_back(route.subject);
    }
    if (route.is_outbound()) outbound_subjects_.push_back(route.subject);
  }
}

const RouteTable::InboundChannel& RouteTable::ResolveChannel(std::string_view channel) {
  return channel_cache_.GetOrCompute(channel, [&] {
    InboundChannel inbound = {.hop = bridge_.FormatHop(channel)};
    for (const NameMap& map : name_maps_) {
      if (!map.route().is_inbound() || !map.MatchesChannel(channel)) continue;
      absl::StatusOr<std::string> subject = map.MapToSubject(channel);
      if (std::ranges::contains(inbound.targets, subject, &InboundTarget::subject)) continue;
      inbound.targets.push_back({&map.route(), std::move(subject)});
    }
    return inbound;
  });
}

const std::vector<RouteTable::OutboundTarget>& RouteTable::ResolveSubject(
    std::string_view subject) {
  return subject_cache_.GetOrCompute(subject, [&] {
    std::vector<OutboundTarget> targets;
    for (const NameMap& map : name_maps_) {
      if (!map.route().is_outbound() || !Covers(map.route().subject, subject)) continue;
      OutboundTarget target = {.channel = map.MapToChannel(subject)};
      if (std::ranges::contains(targets, target.channel, &OutboundTarget::channel)) continue;
      if (target.channel.ok()) {
        target.hop = bridge_.FormatHop(*target.channel);
        for (const std::string& glob : redis_subscriptions_) {
          if (NameTemplate::FromGlob(glob).Match(*target.channel)) ++target.echo_count;
        }
      }
      targets.push_back(std::move(target));
    }
    return targets;
  });
}

}  // namespace subgate::bridges::redis
