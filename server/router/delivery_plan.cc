#include "server/router/delivery_plan.h"

#include <algorithm>
#include <compare>
#include <functional>

#include "server/util/check.h"

namespace subgate::router {
namespace {

// Batches are split here, where their index is available, so that no subscriber has to parse the
// records to fill a response of ordinary size.
constexpr size_t kChunkBytes = size_t{60} << 10;

// Up to this many bytes per batch, copying is cheaper than sharing scattered ranges.
constexpr size_t kFreeCopyBytes = size_t{1} << 20;

// How long a subscription counts as a receiver of a publisher after its last message.
constexpr absl::Duration kReceiverRetention = absl::Seconds(5);

// A queue group member's sort key. The member with the smallest key receives the next message.
struct Candidate {
  bool is_fallback;  // The member is full, or is not a responder.
  int64_t unanswered;
  size_t unwritten_bytes;
  uint32_t rotation;
  uint32_t target;
  auto operator<=>(const Candidate&) const = default;
};

}  // namespace

DeliveryPlan::DeliveryPlan(const RoutingTable& table, const Batch& batch, const Options& options,
                           absl::Time now, std::span<MessageOutcome> outcomes)
    : reader_(table), batch_(batch), options_(options), now_(now) {
  const std::span<const Origin* const> origins = options.origins;
  const auto find_run_end = [&](size_t begin) {
    if (origins.empty()) return batch.FindRunEnd(begin);
    size_t end = begin + 1;
    while (end < batch.size() && batch.entry(end).same_subject && origins[end] == origins[begin]) {
      ++end;
    }
    return end;
  };
  for (size_t begin = 0, end = 0; begin < batch.size(); begin = end) {
    end = find_run_end(begin);
    if (batch.entry(begin).is_reply) {
      has_replies_ = true;
      continue;
    }
    PlanRun({.begin = static_cast<uint32_t>(begin), .end = static_cast<uint32_t>(end)}, outcomes);
  }
}

void DeliveryPlan::PlanRun(Range run, std::span<MessageOutcome> outcomes) {
  int32_t receivers = 0;
  const std::string_view subject = batch_.subject(run.begin);
  const Origin* const origin = options_.origins.empty() ? nullptr : options_.origins[run.begin];
  const std::string_view only_group = origin == nullptr ? options_.only_group : origin->group;
  const bool for_groups = origin == nullptr || !only_group.empty();
  ++match_id_;
  reader_->trie().Match(subject, [&](const PatternSubscribers& subscribers) {
    if (for_groups && !subscribers.groups.empty()) {
      for (const auto& [name, group] : subscribers.groups) {
        if (only_group.empty() || only_group == name) {
          matched_groups_.push_back({.name = name, .group = &group});
        }
      }
    }
    if (!only_group.empty()) return;
    const bool is_own_copy = origin == nullptr || origin->pattern == subscribers.pattern;
    for (SubscriberQueue* const queue : subscribers.plain) {
      if (queue->Excludes(subject)) continue;
      Target& target = targets_[FindOrAddTarget(queue)];
      // Only the first of its patterns that matches counts.
      if (std::exchange(target.last_match_id, match_id_) == match_id_ || !is_own_copy) continue;
      AddRange(target, run);
      receivers += CountsAsReceiver(*queue) ? 1 : 0;
    }
  });
  for (uint32_t i = run.begin; i < run.end; ++i) outcomes[i].receivers += receivers;
  if (matched_groups_.empty()) return;

  std::ranges::sort(matched_groups_, {}, &MatchedGroup::name);
  for (auto* first = matched_groups_.begin(); first != matched_groups_.end();) {
    auto* const last = std::find_if(first, matched_groups_.end(), [&](const MatchedGroup& other) {
      return other.name != first->name;
    });
    DistributeRun(run, {first, last}, outcomes);
    first = last;
  }
  matched_groups_.clear();
}

// Distributes the run among the members of one queue group. `parts` has an entry for each of the
// group's patterns that matches.
void DeliveryPlan::DistributeRun(Range run, std::span<const MatchedGroup> parts,
                                 std::span<MessageOutcome> outcomes) {
  // In a large group only some members are candidates, so that the cost of a message does not grow
  // with the group.
  const size_t length = run.end - run.begin;
  const size_t max_candidates = std::max<size_t>(32, 2 * length);
  absl::InlinedVector<Candidate, 16> heap;
  ++match_id_;
  const size_t rotation = parts.front().group->rotation.fetch_add(1, std::memory_order_relaxed);
  for (const MatchedGroup& part : parts) {
    const std::vector<SubscriberQueue*>& members = part.group->members;
    const size_t first_index = max_candidates < members.size() ? rotation % members.size() : 0;
    size_t candidate_count = 0;
    for (size_t i = 0; i < members.size() && candidate_count < max_candidates; ++i) {
      const size_t position = first_index + i;
      SubscriberQueue& member =
          *members[position < members.size() ? position : position - members.size()];
      if (member.Excludes(batch_.subject(run.begin))) continue;
      ++candidate_count;
      const uint32_t index = FindOrAddTarget(&member);
      Target& target = targets_[index];
      if (std::exchange(target.last_match_id, match_id_) == match_id_) continue;
      heap.push_back(
          {.is_fallback = member.full() || !CountsAsReceiver(member),
           .unanswered =
               for_requests() ? member.request_load().CountUnanswered(now_) + target.requests : 0,
           .unwritten_bytes = member.unwritten_bytes() + target.bytes,
           .rotation = static_cast<uint32_t>(heap.size()),
           .target = index});
    }
  }
  if (heap.empty()) return;
  // Ties are broken round-robin.
  const auto first_rotation_index =
      static_cast<uint32_t>(heap.size() < max_candidates ? rotation % heap.size() : 0);
  for (Candidate& candidate : heap) candidate.rotation -= first_rotation_index;

  std::ranges::make_heap(heap, std::greater());
  for (uint32_t i = run.begin; i < run.end; ++i) {
    std::ranges::pop_heap(heap, std::greater());
    Candidate& chosen = heap.back();
    Target& target = targets_[chosen.target];
    AddRange(target, {.begin = i, .end = i + 1});
    outcomes[i].receivers += CountsAsReceiver(*target.queue) ? 1 : 0;
    chosen.unwritten_bytes += batch_.entry(i).size;
    if (for_requests()) {
      ++chosen.unanswered;
      ++target.requests;
      assignments_.push_back({.index = i, .member = target.queue});
    }
    std::ranges::push_heap(heap, std::greater());
  }
}

uint32_t DeliveryPlan::FindOrAddTarget(SubscriberQueue* queue) {
  const auto count = static_cast<uint32_t>(targets_.size());
  if (target_indexes_.empty()) {
    for (uint32_t i = 0; i < count; ++i) {
      if (targets_[i].queue == queue) return i;
    }
    constexpr uint32_t kMaxLinearSearchSize = 4;
    if (count == kMaxLinearSearchSize) {
      for (uint32_t i = 0; i < count; ++i) target_indexes_[targets_[i].queue] = i;
      target_indexes_[queue] = count;
    }
  } else if (const auto [found, added] = target_indexes_.try_emplace(queue, count); !added) {
    return found->second;
  }
  targets_.emplace_back().queue = queue;
  return count;
}

size_t DeliveryPlan::GetRangeBytes(Range range) const {
  const Batch::Entry& last = batch_.entry(range.end - 1);
  return last.offset + last.size - batch_.entry(range.begin).offset;
}

void DeliveryPlan::AddRange(Target& target, Range range) {
  if (target.ranges.empty()) {
    paced_ = paced_ || !target.queue->options().drop_oldest;
    target.ranges.push_back(range);
  } else if (target.ranges.back().end == range.begin) {
    target.ranges.back().end = range.end;
  } else {
    target.ranges.push_back(range);
  }
  target.bytes += GetRangeBytes(range);
}

const SubscriberQueue* DeliveryPlan::FindOverloadedQueue() const {
  for (const Target& target : targets_) {
    if (target.bytes > 0 && target.queue->overloaded()) return target.queue;
  }
  return nullptr;
}

DeliveryPlan::Chunks DeliveryPlan::MakeChunks(const Target& target, MemoryBudget& budget) {
  Chunks chunks;
  const Bytes& whole = batch_.bytes();
  // A small part of the batch is copied, because a slice would keep the whole batch in memory while
  // it is queued. Scattered ranges are copied too, until the copies exceed twice the batch's size.
  const bool large = target.ranges.size() == 1 && 4 * target.bytes >= whole.block_size();
  if (large || (copied_bytes_ > std::max(2 * whole.block_size(), kFreeCopyBytes) &&
                target.bytes > target.ranges.size() * sizeof(Chunk))) {
    for (const Range& range : target.ranges) {
      SplitIntoChunks(whole.Slice(batch_.entry(range.begin).offset, GetRangeBytes(range)),
                      {&range, 1}, chunks);
    }
    return chunks;
  }
  Bytes copy = Bytes::Allocate(target.bytes, budget);
  copied_bytes_ += target.bytes;
  char* cursor = copy.mutable_data();
  for (const Range range : target.ranges) {
    cursor = wire::WriteRaw(cursor, {batch_.record(range.begin).data(), GetRangeBytes(range)});
  }
  SplitIntoChunks(std::move(copy), {target.ranges.data(), target.ranges.size()}, chunks);
  return chunks;
}

void DeliveryPlan::SplitIntoChunks(Bytes bytes, std::span<const Range> ranges,
                                   Chunks& chunks) const {
  size_t size = 0;
  uint32_t count = 0;
  const auto finish_chunk = [&] {
    chunks.push_back({.records = bytes.Slice(0, size),
                      .count = count,
                      .queued_at = now_,
                      .expires = options_.expires});
    bytes.RemovePrefix(size);
    size = 0;
    count = 0;
  };
  for (const Range range : ranges) {
    for (uint32_t i = range.begin; i < range.end; ++i) {
      if (count > 0 && size + batch_.entry(i).size > kChunkBytes) finish_chunk();
      size += batch_.entry(i).size;
      ++count;
    }
  }
  finish_chunk();
}

Backpressure DeliveryPlan::Commit(MemoryBudget& budget, PublisherState* publisher) && {
  SUBGATE_DCHECK(reader_.has_value());
  PublisherState unary_publisher;
  if (publisher == nullptr) publisher = &unary_publisher;
  if (options_.has_stored_messages) publisher->last_stored_time = now_;
  Backpressure pressure;
  absl::InlinedVector<std::shared_ptr<SubscriberQueue>, 4> queues_to_wake;
  // Consecutive targets with equal ranges share their chunks.
  Chunks chunks;
  const Target* chunks_target = nullptr;
  size_t min_unwritten_bytes = SIZE_MAX;
  for (const Target& target : targets_) {
    if (target.bytes == 0) continue;
    if (chunks_target == nullptr || chunks_target->ranges != target.ranges) {
      chunks = MakeChunks(target, budget);
      chunks_target = &target;
    }
    SubscriberQueue& queue = *target.queue;
    const bool needs_wakeup = queue.Append({chunks.data(), chunks.size()});
    if (needs_wakeup) queues_to_wake.push_back(queue.shared_from_this());
    if (queue.full()) {
      pressure.full_queues.push_back(queue.shared_from_this());
    } else if (!queue.options().drop_oldest && queue.unwritten_bytes() < min_unwritten_bytes) {
      min_unwritten_bytes = queue.unwritten_bytes();
      publisher->last_subscriber_id = queue.id();
      publisher->last_delivery_time = now_;
    }
  }
  reader_.reset();
  for (const std::shared_ptr<SubscriberQueue>& queue : queues_to_wake) queue->Wake();

  if (!pressure.full_queues.empty()) {
    if (now_ - publisher->last_delivery_time < kReceiverRetention) {
      pressure.delayed_receivers.subscriber_id = publisher->last_subscriber_id;
    }
    pressure.delayed_receivers.durable = now_ - publisher->last_stored_time < kReceiverRetention;
  }
  pressure.over_budget = paced_ && budget.exceeded();
  return pressure;
}

}  // namespace subgate::router
