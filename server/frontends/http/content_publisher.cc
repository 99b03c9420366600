#include "server/frontends/http/content_publisher.h"

#include <utility>
#include <vector>

namespace subgate::websub {

void ContentPublisher::Publish(const std::shared_ptr<Principal>& principal,
                               const InboundMessage& message, Callback done) {
  WebSubMetrics& metrics = context_.metrics;
  if (message.WasSentBy(context_.gateway_id)) {
    metrics.looped_messages.Add();
    return done(MessageOutcome{.duplicate = true});
  }
  const auto finish = weak_factory_.BindToLoop(
      [&metrics, done = std::move(done)](const absl::StatusOr<PublishResult>& result) {
        (result.ok() ? metrics.published_messages : metrics.rejected_messages).Add();
        if (!result.ok()) return done(result.status());
        done(result->messages.front());
      });
  const std::vector<wire::Header> headers(message.headers.begin(), message.headers.end());
  const wire::OutgoingMessage outgoing{.subject = message.subject,
                                       .data = message.data,
                                       .headers = headers,
                                       .id = message.id,
                                       .key = message.key,
                                       .content_type = message.content_type};
  const Environment& environment = context_.environment;
  absl::StatusOr<Batch> batch =
      Batch::FromMessages({&outgoing, 1}, environment.limits, environment.memory);
  if (!batch.ok()) return finish(batch.status());
  if (principal != nullptr) {
    principal->Publish(*std::move(batch), {}, finish);
  } else {
    context_.broker.Publish(*std::move(batch), {}, finish);
  }
}

}  // namespace subgate::websub
