#include "server/frontends/admin/status_reporter.h"

#include <algorithm>
#include <functional>
#include <tuple>

#include "server/broker/proto_conversion.h"
#include "server/frontends/admin/activity_sampler.h"
#include "server/util/status_macros.h"

namespace subgate {
namespace {

// These bound the size of a report.
constexpr size_t kMaxRows = 50;
constexpr int kMaxSubjectsPerRow = 10;

// Keeps the kMaxRows items with the highest `rank`, in descending order. The sort is stable.
template <typename Item, typename Rank>
void KeepTopRows(std::vector<Item>& items, Rank rank) {
  std::ranges::stable_sort(items, std::greater(), rank);
  if (items.size() > kMaxRows) items.resize(kMaxRows);
}

void TruncateSubjects(google::protobuf::RepeatedPtrField<std::string>& subjects) {
  if (subjects.size() <= kMaxSubjectsPerRow) return;
  subjects.DeleteSubrange(kMaxSubjectsPerRow, subjects.size() - kMaxSubjectsPerRow);
  subjects.Add("...");
}

// Returns the items of all pages of the WebSubAdmin method `list`.
template <typename Item, typename Request, typename Response>
absl::StatusOr<std::vector<Item>> ListAllPages(
    WebSubAdmin& websub, absl::Status (WebSubAdmin::*list)(const Request&, Response&),
    google::protobuf::RepeatedPtrField<Item>* (Response::*items)()) {
  std::vector<Item> all_items;
  Request request;
  request.set_page_size(1000);
  do {
    Response page;
    SUBGATE_RETURN_IF_ERROR((websub.*list)(request, page));
    for (Item& item : *(page.*items)()) all_items.push_back(std::move(item));
    request.set_page_token(page.next_page_token());
  } while (!request.page_token().empty());
  return all_items;
}

}  // namespace

StatusReporter::StatusReporter(std::string version, Broker& broker, WebSubAdmin& websub,
                               AddBridges add_bridges, const Environment& environment)
    : version_(std::move(version)),
      broker_(broker),
      websub_(websub),
      add_bridges_(std::move(add_bridges)),
      environment_(environment),
      start_time_(environment.clock.Now()),
      activity_sampler_(ActivitySampler::Start(environment)) {}

absl::Status StatusReporter::GetStatus(v1::GetStatusResponse& status) const {
  status.set_version(version_);
  SetTime(environment_.clock.Now() - start_time_, status.mutable_uptime());
  status.set_buffered_bytes(static_cast<int64_t>(environment_.memory.used()));
  status.set_memory_budget_bytes(static_cast<int64_t>(environment_.memory.limit()));
  activity_sampler_->AddSamples(status);
  AddSubscriptions(status);
  add_bridges_(status);
  SUBGATE_RETURN_IF_ERROR(AddDurables(status));
  return AddWebSub(status);
}

void StatusReporter::AddSubscriptions(v1::GetStatusResponse& status) const {
  const SubscriptionList list = broker_.ListSubscriptions(kMaxRows);
  status.set_subscription_count(static_cast<int64_t>(list.count));
  for (const SubscriptionInfo& info : list.slowest) {
    v1::LiveSubscription& row = *status.add_subscriptions();
    row.mutable_subjects()->Add(info.patterns.begin(), info.patterns.end());
    TruncateSubjects(*row.mutable_subjects());
    row.set_queue_group(info.queue_group);
    row.set_peer(info.peer);
    row.set_overflow(info.drop_oldest ? v1::OVERFLOW_DROP_OLDEST : v1::OVERFLOW_PACE);
    row.set_buffered_bytes(static_cast<int64_t>(info.buffered_bytes));
    row.set_buffer_limit_bytes(static_cast<int64_t>(info.buffer_limit_bytes));
    if (info.oldest_age) SetTime(*info.oldest_age, row.mutable_oldest_age());
  }
}

absl::Status StatusReporter::AddDurables(v1::GetStatusResponse& status) const {
  absl::StatusOr<std::vector<DurableInfo>> durables = broker_.durables().List("", SIZE_MAX);
  SUBGATE_RETURN_IF_ERROR(durables.status());
  std::erase_if(*durables, [](const DurableInfo& info) { return info.config.callback; });
  status.set_durable_count(std::ssize(*durables));
  KeepTopRows(*durables, [](const DurableInfo& info) {
    return std::tuple(info.dead_letter_count > 0, info.backlog_count);
  });
  for (const DurableInfo& info : *durables) {
    v1::Durable& row = *status.add_durables();
    Describe(info, row);
    TruncateSubjects(*row.mutable_config()->mutable_subjects());
  }
  return absl::OkStatus();
}

absl::Status StatusReporter::AddWebSub(v1::GetStatusResponse& status) const {
  auto callbacks = ListAllPages(websub_, &WebSubAdmin::ListCallbacks,
                                &v1::ListCallbacksResponse::mutable_callbacks);
  SUBGATE_RETURN_IF_ERROR(callbacks.status());
  status.set_callback_count(std::ssize(*callbacks));
  KeepTopRows(*callbacks, [](const v1::Callback& callback) {
    return std::tuple(callback.state() == v1::Callback::STATE_FAILING, callback.backlog_count());
  });
  status.mutable_callbacks()->Add(callbacks->begin(), callbacks->end());

  auto follows =
      ListAllPages(websub_, &WebSubAdmin::ListFollows, &v1::ListFollowsResponse::mutable_follows);
  SUBGATE_RETURN_IF_ERROR(follows.status());
  status.set_follow_count(std::ssize(*follows));
  KeepTopRows(*follows, [](const v1::Follow& follow) {
    return follow.state() == v1::Follow::STATE_FAILING ||
           follow.state() == v1::Follow::STATE_DENIED;
  });
  status.mutable_follows()->Add(follows->begin(), follows->end());
  return absl::OkStatus();
}

}  // namespace subgate
