#include "server/frontends/http/content_cache.h"

#include <utility>

#include "absl/strings/str_cat.h"
#include "server/frontends/http/header_mapping.h"
#include "server/net/client.h"

namespace subgate::websub {
namespace {

constexpr size_t kContentCacheBytes = 32 << 20;

size_t EstimateMemoryUsage(const Content& content) {
  constexpr size_t kOverheadBytes = 1024;
  return kOverheadBytes + content.body.size() + 3 * content.header_lines.size();
}

absl::Time GetPublishTime(const wire::MessageView& message) {
  return message.publish_time().value_or(absl::InfinitePast());
}

}  // namespace

ContentCache::ContentCache(std::string gateway_id)
    : gateway_id_(std::move(gateway_id)), latest_by_subject_(kContentCacheBytes) {}

std::shared_ptr<const Content> ContentCache::GetOrCreate(const wire::MessageView& message) {
  std::weak_ptr<const Content>& slot =
      in_use_[static_cast<size_t>(message.sequence()) % in_use_.size()];
  std::shared_ptr<const Content> content = slot.lock();
  if (content != nullptr && content->sequence == message.sequence() &&
      content->publish_time == GetPublishTime(message) && content->subject == message.subject()) {
    return content;
  }
  content = CreateContent(message);
  slot = content;
  UpdateLatest(content);
  return content;
}

std::shared_ptr<const Content> ContentCache::FindLatest(const std::string& subject) {
  const auto* const latest = latest_by_subject_.Find(subject);
  return latest == nullptr ? nullptr : *latest;
}

std::shared_ptr<const Content> ContentCache::CreateContent(const wire::MessageView& message) const {
  // The publisher's message id is not used, because it is unique only within a subject and window.
  auto content = std::make_shared<Content>(
      Content{.subject = std::string(message.subject()),
              .sequence = message.sequence(),
              .publish_time = GetPublishTime(message),
              .webhook_id = absl::StrCat("msg_", gateway_id_, "_", message.sequence()),
              .headers = MapMessageToHeaders(message, gateway_id_),
              .body = std::string(message.data())});
  http::ClientRequest request;
  for (const auto& [name, value] : content->headers) request.AddHeader(name, value);
  content->header_lines = std::move(request.header_lines);
  return content;
}

void ContentCache::UpdateLatest(const std::shared_ptr<const Content>& content) {
  const auto* const latest = latest_by_subject_.Find(content->subject);
  if (latest != nullptr && (*latest)->sequence > content->sequence) return;
  latest_by_subject_.Insert(content->subject, content, EstimateMemoryUsage(*content));
}

}  // namespace subgate::websub
