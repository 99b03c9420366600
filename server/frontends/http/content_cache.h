// Recently delivered messages in their HTTP form, for the DeliveryWorkers and GET /topics/SUBJECT.
#pragma once

#include <array>
#include <cstdint>
#include <memory>
#include <string>

#include "absl/time/time.h"
#include "server/net/message.h"
#include "server/util/lru_cache.h"
#include "wire/message.h"

namespace subgate::websub {

// The part of a delivery that is the same for all callbacks and attempts.
struct Content {
  std::string subject;
  int64_t sequence;
  absl::Time publish_time;
  std::string webhook_id;  // The value of the Standard Webhooks header of that name.
  http::Headers headers;
  std::string header_lines = {};  // `headers`, serialized for a ClientRequest.
  std::string body;
};

// Not thread-safe.
class ContentCache {
 public:
  explicit ContentCache(std::string gateway_id);

  // Returns the content of `message`, a durable delivery. Callers that hold it at the same time
  // share one copy.
  std::shared_ptr<const Content> GetOrCreate(const wire::MessageView& message);

  // Returns the newest content on `subject` that GetOrCreate() has seen. Returns null if there is
  // none, or if it was evicted.
  std::shared_ptr<const Content> FindLatest(const std::string& subject);

 private:
  std::shared_ptr<const Content> CreateContent(const wire::MessageView& message) const;
  void UpdateLatest(const std::shared_ptr<const Content>& content);

  const std::string gateway_id_;
  std::array<std::weak_ptr<const Content>, 1024> in_use_;  // Indexed by sequence modulo the size.
  LruCache<std::string, std::shared_ptr<const Content>> latest_by_subject_;
};

}  // namespace subgate::websub
