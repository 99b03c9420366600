// Publishes content that arrived over HTTP: POSTs, fetched URLs, and deliveries from other hubs.
#pragma once

#include <functional>
#include <memory>

#include "server/frontends/http/context.h"
#include "server/frontends/http/header_mapping.h"

namespace subgate::websub {

// Used only on the event loop.
class ContentPublisher {
 public:
  using Callback = std::function<void(const absl::StatusOr<MessageOutcome>&)>;

  explicit ContentPublisher(Context& context) : context_(context), weak_factory_(context.loop) {}

  // Publishes `message` as `principal`, or without authorization if that is null. `done` runs on
  // the event loop, once the message is stored. A message that this gateway has sent before is
  // dropped, and reported as a duplicate inside this call.
  void Publish(const std::shared_ptr<Principal>& principal, const InboundMessage& message,
               Callback done);

 private:
  Context& context_;
  WeakCallbackFactory weak_factory_;
};

}  // namespace subgate::websub
