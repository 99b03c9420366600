#include "server/router/live_router.h"

#include <algorithm>
#include <set>

#include "absl/strings/str_cat.h"
#include "server/util/status_macros.h"
#include "wire/text.h"

namespace subgate::router {
namespace {

class LiveSubscription final : public Subscription {
 public:
  LiveSubscription(SubscriberRegistry& registry, std::shared_ptr<SubscriberQueue> queue)
      : registry_(registry), queue_(std::move(queue)) {}
  ~LiveSubscription() override { registry_.Unsubscribe(*queue_); }

  Delivery Dequeue(size_t max_bytes) override { return queue_->Dequeue(max_bytes); }
  absl::Status ended() const override { return queue_->ended(); }

 private:
  SubscriberRegistry& registry_;
  const std::shared_ptr<SubscriberQueue> queue_;
};

void CollectMemory(const MemoryBudget& memory, std::vector<prometheus::MetricFamily>& families) {
  metrics::AddGauge(families, "subgate_buffered_bytes",
                    "Memory held by buffers, writes in flight and paused publishes.",
                    static_cast<double>(memory.used()));
  metrics::AddGauge(families, "subgate_memory_budget_bytes", "The limit of subgate_buffered_bytes.",
                    static_cast<double>(memory.limit()));
}

}  // namespace

class LiveRouter::LiveRequester final : public Requester {
 public:
  LiveRequester(LiveRouter& router, std::shared_ptr<PendingRequests> pending)
      : router_(router), pending_(std::move(pending)) {}

  ~LiveRequester() override {
    pending_->Abandon();
    const Lock lock(router_.mutex_);
    router_.requesters_.erase(pending_->id());
  }

  Flow Send(Batch requests, std::span<const RequestOptions> options, PublisherState* publisher,
            std::function<void()> resume) override {
    return pending_->Send(requests, options, publisher, std::move(resume));
  }

 private:
  LiveRouter& router_;
  const std::shared_ptr<PendingRequests> pending_;
};

LiveRouter::LiveRouter(size_t buffer_bytes, size_t table_bytes, const Environment& environment,
                       std::optional<ClusterRelay> relay)
    : registry_(std::make_shared<SubscriberRegistry>(buffer_bytes, table_bytes, environment,
                                                     std::move(relay))),
      watchdog_(std::make_shared<Watchdog>(registry_)),
      memory_metrics_(environment.metrics.AddCollector(
          [&memory = environment.memory](auto& families) { CollectMemory(memory, families); })) {}

absl::StatusOr<Backpressure> LiveRouter::Publish(const Batch& batch, const PublishOptions& options,
                                                 std::span<MessageOutcome> outcomes,
                                                 absl::FunctionRef<absl::Status()> accept) {
  const Environment& environment = registry_->environment();
  const bool needs_receiver = options.require == Requirement::kReceiver;
  for (size_t i = 0; needs_receiver && i < batch.size(); ++i) {
    if (batch.entry(i).is_reply && IsReplyExpected(batch.subject(i))) outcomes[i].receivers = 1;
  }

  const bool has_stored_messages = std::ranges::any_of(outcomes, &MessageOutcome::stored);
  DeliveryPlan plan(registry_->table(), batch, {.has_stored_messages = has_stored_messages},
                    environment.clock.Now(), outcomes);
  SUBGATE_RETURN_IF_ERROR(watchdog_->Admit(batch, plan, options.publisher));
  SUBGATE_RETURN_IF_ERROR(accept());
  const bool has_replies = plan.has_replies();
  Backpressure pressure = std::move(plan).Commit(environment.memory, options.publisher);
  if (!pressure.full_queues.empty()) {
    pressure.publisher = absl::StrCat("the publisher of ", wire::Quote(batch.subject(0)));
    if (options.get_peer) absl::StrAppend(&pressure.publisher, " at ", options.get_peer());
  }
  if (has_replies) DeliverReplies(batch, outcomes);
  watchdog_->CheckBudget();

  LiveMetrics& metrics = registry_->metrics();
  metrics.received_messages.Add(static_cast<int64_t>(batch.size()));
  metrics.received_bytes.Add(static_cast<int64_t>(batch.bytes().size()));
  metrics.unrouted_messages.Add(std::ranges::count(outcomes, 0, &MessageOutcome::receivers));
  return pressure;
}

void LiveRouter::Receive(const Batch& batch, std::span<const Origin* const> origins,
                         absl::Time expires) {
  const Environment& environment = registry_->environment();
  std::vector<MessageOutcome> outcomes(batch.size());
  DeliveryPlan plan(registry_->table(), batch, {.expires = expires, .origins = origins},
                    environment.clock.Now(), outcomes);
  const bool has_replies = plan.has_replies();
  watchdog_->WatchUnpaced(std::move(plan).Commit(environment.memory, nullptr));
  if (has_replies) DeliverReplies(batch, outcomes);
  watchdog_->CheckBudget();

  std::set<std::string_view> groups_without_member;
  for (size_t i = 0; i < batch.size(); ++i) {
    if (outcomes[i].receivers == 0 && !origins[i]->group.empty())
      groups_without_member.insert(origins[i]->group);
  }
  for (const std::string_view group : groups_without_member) {
    const auto is_unrouted = [&](size_t i) {
      return outcomes[i].receivers == 0 && origins[i]->group == group;
    };
    registry_->relay()->reroute(batch.Filter(is_unrouted, environment.memory), group);
  }
}

bool LiveRouter::HasReceiver(std::string_view subject, std::string_view group) const {
  if (wire::IsInbox(subject)) return IsReplyExpected(subject);
  const auto any_accepts = [&](const std::vector<SubscriberQueue*>& queues) {
    return std::ranges::any_of(queues,
                               [&](SubscriberQueue* queue) { return !queue->Excludes(subject); });
  };
  bool found = false;
  const RoutingTable::Reader reader(registry_->table());
  reader.trie().Match(subject, [&](const PatternSubscribers& subscribers) {
    found = found || (group.empty() && any_accepts(subscribers.plain));
    for (const auto& [name, queue_group] : subscribers.groups) {
      found = found || ((group.empty() || group == name) && any_accepts(queue_group.members));
    }
  });
  return found;
}

void LiveRouter::FailRequest(std::string_view reply_subject, const absl::Status& error) {
  const std::optional<Inbox> inbox = Inbox::Parse(reply_subject, registry_->inbox_prefix());
  if (!inbox) return;
  if (const auto requester = FindRequester(inbox->requester())) requester->Fail(*inbox, error);
}

std::shared_ptr<PendingRequests> LiveRouter::FindRequester(uint64_t id) const {
  const Lock lock(mutex_);
  const auto found = requesters_.find(id);
  return found == requesters_.end() ? nullptr : found->second;
}

bool LiveRouter::IsReplyExpected(std::string_view reply_subject) const {
  const std::optional<Inbox> inbox = Inbox::Parse(reply_subject, registry_->inbox_prefix());
  if (!inbox) return false;
  const std::shared_ptr<PendingRequests> requester = FindRequester(inbox->requester());
  return requester != nullptr && requester->IsPending(*inbox);
}

void LiveRouter::DeliverReplies(const Batch& batch, std::span<MessageOutcome> outcomes) {
  using AddressedReply = PendingRequests::AddressedReply;
  std::vector<AddressedReply> addressed_replies;
  addressed_replies.reserve(batch.size());
  const std::string_view prefix = registry_->inbox_prefix();
  for (size_t i = 0; i < batch.size(); ++i) {
    if (const std::optional<Inbox> inbox = Inbox::Parse(batch.subject(i), prefix)) {
      addressed_replies.push_back({.index = i, .inbox = *inbox});
    }
  }
  // Each requester receives its replies in one call.
  const auto get_requester_id = [](const AddressedReply& reply) { return reply.inbox.requester(); };
  if (!std::ranges::is_sorted(addressed_replies, {}, get_requester_id)) {
    std::ranges::stable_sort(addressed_replies, {}, get_requester_id);
  }
  for (auto first = addressed_replies.begin(); first != addressed_replies.end();) {
    const uint64_t id = get_requester_id(*first);
    const auto last =
        std::ranges::upper_bound(first, addressed_replies.end(), id, {}, get_requester_id);
    if (const std::shared_ptr<PendingRequests> requester = FindRequester(id)) {
      requester->Deliver(batch, {first, last}, outcomes);
    }
    first = last;
  }
}

absl::StatusOr<std::unique_ptr<Subscription>> LiveRouter::Subscribe(SubscribeOptions options,
                                                                    Waker waker) {
  auto queue = registry_->Open(std::move(options), std::move(waker));
  if (!queue.ok()) return queue.status();
  return std::make_unique<LiveSubscription>(*registry_, *std::move(queue));
}

std::unique_ptr<Requester> LiveRouter::NewRequester(ReplyHandler handler) {
  const Lock lock(mutex_);
  do {
    last_requester_ = (last_requester_ + 1) & Inbox::kRequesterMask;
  } while (requesters_.contains(last_requester_));
  const auto pending =
      std::make_shared<PendingRequests>(last_requester_, std::move(handler), registry_, watchdog_);
  requesters_[last_requester_] = pending;
  return std::make_unique<LiveRequester>(*this, pending);
}

}  // namespace subgate::router
