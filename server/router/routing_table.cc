#include "server/router/routing_table.h"

#include <algorithm>

#include "server/util/check.h"

namespace subgate::router {
namespace {

// Searches from the back, where short-lived subscribers are.
void EraseUnordered(std::vector<SubscriberQueue*>& list, const SubscriberQueue* queue) {
  const auto found = std::find(list.rbegin(), list.rend(), queue);
  SUBGATE_CHECK(found != list.rend());
  *found = list.back();
  list.pop_back();
}

}  // namespace

RoutingTable::Reader::Reader(const RoutingTable& table) : table_(table) {
  if (table.writer_waiting_.load(std::memory_order_relaxed)) {
    const std::scoped_lock turnstile_lock(table.turnstile_);
  }
  lock_ = std::shared_lock(table.mutex_);
}

std::unique_lock<std::shared_mutex> RoutingTable::LockExclusive() {
  const std::scoped_lock turnstile_lock(turnstile_);
  writer_waiting_ = true;
  std::unique_lock lock(mutex_);
  writer_waiting_ = false;
  return lock;
}

void RoutingTable::Add(const std::shared_ptr<SubscriberQueue>& queue) {
  const std::string& group = queue->options().queue_group;
  const auto lock = LockExclusive();
  queues_[queue->id()] = queue;
  for (const std::string& pattern : queue->options().patterns) {
    PatternSubscribers& subscribers = trie_[pattern];
    subscribers.pattern = pattern;
    std::vector<SubscriberQueue*>& queues =
        group.empty() ? subscribers.plain : subscribers.groups[group].members;
    queues.push_back(queue.get());
  }
}

void RoutingTable::Remove(const SubscriberQueue& queue) {
  const std::string& group = queue.options().queue_group;
  const auto lock = LockExclusive();
  if (queues_.erase(queue.id()) == 0) return;
  for (const std::string& pattern : queue.options().patterns) {
    PatternSubscribers& subscribers = trie_[pattern];
    if (group.empty()) {
      EraseUnordered(subscribers.plain, &queue);
    } else {
      std::vector<SubscriberQueue*>& members = subscribers.groups[group].members;
      EraseUnordered(members, &queue);
      if (members.empty()) subscribers.groups.erase(group);
    }
    if (subscribers.plain.empty() && subscribers.groups.empty()) trie_.Erase(pattern);
  }
}

std::shared_ptr<SubscriberQueue> RoutingTable::Find(uint64_t id) const {
  const Reader reader(*this);
  const auto found = queues_.find(id);
  return found == queues_.end() ? nullptr : found->second;
}

std::vector<std::shared_ptr<SubscriberQueue>> RoutingTable::ListQueues(
    size_t min_unwritten_bytes) const {
  std::vector<std::shared_ptr<SubscriberQueue>> found;
  const Reader reader(*this);
  for (const auto& [id, queue] : queues_) {
    if (queue->unwritten_bytes() >= min_unwritten_bytes) found.push_back(queue);
  }
  return found;
}

}  // namespace subgate::router
