#include "server/router/subscriber_registry.h"

#include <algorithm>

#include "server/router/delivery_plan.h"
#include "server/router/pattern_memory.h"
#include "server/util/log.h"
#include "wire/text.h"

namespace subgate::router {

using wire::Reason;

SubscriberRegistry::SubscriberRegistry(size_t buffer_bytes, size_t table_bytes,
                                       const Environment& environment,
                                       std::optional<ClusterRelay> relay)
    : buffer_bytes_(buffer_bytes),
      environment_(environment),
      relay_(std::move(relay)),
      metrics_(std::make_shared<LiveMetrics>(environment.metrics)),
      pattern_memory_(table_bytes),
      request_memory_(table_bytes) {}

absl::StatusOr<std::shared_ptr<SubscriberQueue>> SubscriberRegistry::Open(SubscribeOptions options,
                                                                          Waker waker) {
  std::ranges::sort(options.patterns);
  options.patterns.erase(std::ranges::unique(options.patterns).begin(), options.patterns.end());
  const size_t bytes = EstimatePatternMemory(options.patterns);
  if (pattern_memory_.used() + bytes > pattern_memory_.limit()) {
    return MakeTableFullError("subscriptions", pattern_memory_.limit(),
                              "use fewer or shorter patterns");
  }
  pattern_memory_.Charge(bytes);
  auto queue = std::make_shared<SubscriberQueue>(++last_id_, std::move(options), buffer_bytes_,
                                                 std::move(waker), environment_, metrics_);
  metrics_->subscriptions.Add();
  table_.Add(queue);
  return queue;
}

void SubscriberRegistry::Unsubscribe(SubscriberQueue& queue) {
  End(queue, draining_ ? Reason::kDraining : Reason::kClientLeft, "unsubscribed");
}

void SubscriberRegistry::Evict(SubscriberQueue& queue, Reason reason, const std::string& detail) {
  const std::optional<int64_t> lost = End(queue, reason, detail);
  if (!lost) return;
  Log(LogLevel::kWarning, "ended ", DescribeSubscription(queue), " of ", queue.options().peer, " (",
      wire::ToAbsl(GetReasonName(reason)), "), dropping ", *lost, " messages: ", detail);
  queue.Wake();
}

std::optional<int64_t> SubscriberRegistry::End(SubscriberQueue& queue, Reason reason,
                                               const std::string& detail) {
  table_.Remove(queue);
  // `backlog` keeps the publishers paused until its chunks are redistributed, which preserves
  // order.
  std::optional<SubscriberQueue::Backlog> backlog = queue.End(wire::Error(reason, detail));
  if (!backlog) return std::nullopt;
  pattern_memory_.Refund(EstimatePatternMemory(queue.options().patterns));
  const std::string& group = queue.options().queue_group;
  int64_t lost = 0;
  for (Chunk& chunk : backlog->chunks) {
    lost += group.empty() ? chunk.count : Redistribute(std::move(chunk), group);
  }
  metrics_->subscriptions.Add(-1);
  metrics_->closes.at(reason)->Add();
  metrics_->drops.at(reason)->Add(lost);
  return lost;
}

int64_t SubscriberRegistry::Redistribute(Chunk chunk, std::string_view group) {
  const Batch batch = Batch::FromValidatedRecords(std::move(chunk.records));
  std::vector<MessageOutcome> outcomes(batch.size());
  DeliveryPlan(table_, batch, {.expires = chunk.expires, .only_group = group},
               environment_.clock.Now(), outcomes)
      .Commit(environment_.memory, nullptr);
  const int64_t unrouted_count = std::ranges::count(outcomes, 0, &MessageOutcome::receivers);
  if (unrouted_count == 0 || !relay_) return unrouted_count;
  const auto is_unrouted = [&](size_t i) { return outcomes[i].receivers == 0; };
  relay_->reroute(batch.Filter(is_unrouted, environment_.memory), group);
  return 0;
}

void SubscriberRegistry::ReportGap(const std::vector<std::string>& patterns) {
  const auto affected = [&](const std::string& own) {
    return std::ranges::any_of(patterns,
                               [&](const std::string& lost) { return Overlaps(own, lost); });
  };
  for (const std::shared_ptr<SubscriberQueue>& queue : table_.ListQueues(0)) {
    if (std::ranges::any_of(queue->options().patterns, affected) && queue->AppendGap()) {
      queue->Wake();
    }
  }
}

SubscriptionList SubscriberRegistry::List(size_t limit) const {
  // The sizes are read once, since they change during the sort.
  std::vector<std::pair<size_t, std::shared_ptr<SubscriberQueue>>> all;
  for (const std::shared_ptr<SubscriberQueue>& queue : table_.ListQueues(0)) {
    all.emplace_back(queue->unwritten_bytes(), queue);
  }
  const std::span slowest(all.data(), std::min(limit, all.size()));
  std::ranges::partial_sort(all, all.begin() + std::ssize(slowest), {}, [](const auto& entry) {
    return std::pair(SIZE_MAX - entry.first, entry.second->id());
  });
  SubscriptionList list = {.count = all.size(), .slowest = {}};
  for (const auto& [bytes, queue] : slowest) {
    const SubscribeOptions& options = queue->options();
    const absl::Time since = queue->GetSnapshot().backlog_since;
    list.slowest.push_back({.patterns = options.patterns,
                            .queue_group = options.queue_group,
                            .peer = options.peer,
                            .drop_oldest = options.drop_oldest,
                            .buffered_bytes = bytes,
                            .buffer_limit_bytes = queue->capacity(),
                            .oldest_age = std::nullopt});
    if (since != absl::InfiniteFuture()) {
      list.slowest.back().oldest_age = environment_.clock.Now() - since;
    }
  }
  return list;
}

std::string DescribeSubscription(const SubscriberQueue& queue) {
  const SubscribeOptions& options = queue.options();
  return absl::StrCat(
      "the subscription to ", wire::Quote(options.patterns.front()),
      options.patterns.size() > 1 ? " and more" : "",
      options.queue_group.empty() ? "" : " in queue group " + wire::Quote(options.queue_group));
}

}  // namespace subgate::router
