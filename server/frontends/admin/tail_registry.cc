#include "server/frontends/admin/tail_registry.h"

#include <deque>

#include "absl/strings/str_cat.h"
#include "server/frontends/admin/proto_json.h"
#include "server/util/random.h"
#include "subgate/v1/pubsub.pb.h"
#include "wire/error.h"

namespace subgate {
namespace {

constexpr size_t kMaxTails = 32;
constexpr size_t kMaxMessagesPerPoll = 50;
constexpr size_t kMaxDisplayedBytes = 2048;
// Bounds a poll under continuous traffic. One Dequeue() empties the buffer, but may return a notice
// instead.
constexpr int kDequeuesPerPoll = 3;

}  // namespace

absl::StatusOr<std::string> TailRegistry::Open(const std::shared_ptr<Principal>& principal,
                                               const std::string& pattern) {
  if (tails_.size() >= kMaxTails) {
    return wire::Error(wire::Reason::kLimitReached,
                       absl::StrCat(kMaxTails, " tails are already open; stop one"));
  }
  absl::StatusOr<std::unique_ptr<Subscription>> subscription = principal->Subscribe(
      {.patterns = {pattern}, .drop_oldest = true, .peer = "the status page"}, [] {});
  if (!subscription.ok()) return subscription.status();
  std::string id = absl::StrCat(absl::Hex(GenerateSecureRandom()));
  tails_[id] = {principal, *std::move(subscription), clock_.Now()};
  return id;
}

absl::StatusOr<std::string> TailRegistry::Poll(const Principal& principal, const std::string& id) {
  const auto entry = tails_.find(id);
  if (entry == tails_.end() || entry->second.principal.get() != &principal) {
    return absl::NotFoundError("the tail is closed; start it again");
  }
  entry->second.last_poll_time = clock_.Now();
  std::deque<Bytes> chunks;
  int64_t total_count = 0;
  for (int i = 0; i < kDequeuesPerPoll; ++i) {
    Delivery delivery = entry->second.subscription->Dequeue(SIZE_MAX);
    if (!delivery.end.ok()) {
      tails_.erase(entry);
      return delivery.end;
    }
    total_count += static_cast<int64_t>(delivery.message_count);
    if (delivery.notice) total_count += delivery.notice->dropped_count;
    for (Bytes& chunk : delivery.records) chunks.push_back(std::move(chunk));
    // Each chunk has at least one message.
    while (chunks.size() > kMaxMessagesPerPoll) chunks.pop_front();
  }
  std::vector<std::string_view> messages;
  for (const Bytes& chunk : chunks) {
    wire::ForEachRecord(chunk.view(), [&](const wire::MessageView& message) {
      messages.push_back(message.encoded());
    });
  }
  v1::SubscribeResponse response;
  for (const std::string_view encoded :
       std::span(messages).last(std::min(messages.size(), kMaxMessagesPerPoll))) {
    wire::MessageView view;
    view.Parse(encoded);
    v1::Message& message = *response.add_messages();
    message.set_subject(std::string(view.subject()));
    message.set_data(std::string(view.data().substr(0, kMaxDisplayedBytes)));
  }
  response.mutable_notice()->set_dropped_count(total_count - response.messages_size());
  return ToJson(response);
}

void TailRegistry::Close(const Principal& principal, const std::string& id) {
  const auto entry = tails_.find(id);
  if (entry != tails_.end() && entry->second.principal.get() == &principal) tails_.erase(entry);
}

bool TailRegistry::CloseIdleTails() {
  std::erase_if(tails_, [&](const auto& tail) {
    return clock_.Now() - tail.second.last_poll_time >= kIdleTimeout;
  });
  return !tails_.empty();
}

}  // namespace subgate
