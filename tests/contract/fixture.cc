#include "tests/contract/fixture.h"

#include <cstdlib>
#include <filesystem>

#include "server/backends/embedded/embedded_broker.h"
#include "server/backends/nats/nats_broker.h"

namespace subgate::testing {

wire::MessageView GetView(const std::string& encoded) {
  wire::MessageView view;
  EXPECT_TRUE(view.Parse(encoded));
  return view;
}

Subscriber::Subscriber(Broker& broker, SubscribeOptions options) {
  subscription_ = broker
                      .Subscribe(std::move(options),
                                 [wake_count = wake_count_] {
                                   ++*wake_count;
                                   wake_count->notify_all();
                                 })
                      .value();
  for (int wake_count = 0;; wake_count = *wake_count_) {
    const Delivery first = subscription_->Dequeue(SIZE_MAX);
    if (first.empty()) {
      wake_count_->wait(wake_count);
      continue;
    }
    EXPECT_TRUE(first.notice && first.notice->kind == Notice::Kind::kSubscribed) << first.end;
    return;
  }
}

Strings Subscriber::DequeueEncoded() {
  Strings messages;
  while (true) {
    const Delivery delivery = subscription_->Dequeue(size_t{16} << 10);
    if (delivery.empty() || !delivery.end.ok()) return messages;
    if (delivery.notice) dropped_count_ += delivery.notice->dropped_count;
    const size_t before = messages.size();
    for (const Bytes& records : delivery.records) {
      wire::ForEachRecord(records.view(), [&](const wire::MessageView& message) {
        messages.emplace_back(message.encoded());
      });
    }
    EXPECT_EQ(messages.size() - before, delivery.message_count);
  }
}

Strings Subscriber::DequeuePayloads() {
  Strings messages = DequeueEncoded();
  for (std::string& message : messages) message = std::string(GetView(message).data());
  return messages;
}

Strings Subscriber::WaitForEncoded(size_t count) {
  Strings messages;
  while (true) {
    const int wake_count = *wake_count_;
    for (std::string& message : DequeueEncoded()) messages.push_back(std::move(message));
    if (messages.size() >= count) return messages;
    wake_count_->wait(wake_count);
  }
}

Contract::Contract() : directory_(::testing::TempDir() + "subgate-contract-XXXXXX") {
  EXPECT_NE(mkdtemp(directory_.data()), nullptr);
  if (GetParam().on_nats) nats_ = StartNats(directory_);
  Reopen();
}

Contract::~Contract() {
  broker_.reset();
  nats_.clear();
  std::filesystem::remove_all(directory_);
}

void Contract::Reopen(size_t buffer_bytes) {
  broker_.reset();
  const Environment environment = {.clock = clock_, .memory = memory_, .metrics = metrics_};
  if (GetParam().on_nats) {
    const nats::Options options = {.connection = {.urls = {nats_.front().url()}},
                                   .backend = {.subscriber_buffer_bytes = buffer_bytes}};
    broker_ = nats::OpenBroker(options, environment, [] { return false; }).value();
  } else {
    const BackendOptions options = {.data_dir = directory_,
                                    .subscriber_buffer_bytes = buffer_bytes};
    broker_ = OpenEmbeddedBroker(options, environment).value();
  }
}

void Contract::WaitForDelivery() {
  if (!GetParam().on_nats) return;
  // No other pattern matches this subject. The first marker may share a batch with earlier
  // messages.
  Subscriber markers = Subscribe({.patterns = {"$SUBGATE"}});
  for (int i = 0; i < 2; ++i) {
    broker().Publish(Batch::FromEvent({.subject = "$SUBGATE"}, memory_), {},
                     [](const auto& result) { EXPECT_TRUE(result.ok()) << result.status(); });
    markers.WaitForEncoded(1);
  }
}

Batch Contract::MakeBatch(const Messages& messages) {
  return Batch::FromMessages(messages, {}, memory_).value();
}

PendingPublish Contract::StartPublish(const Messages& messages, const PublishOptions& options) {
  const auto promise = std::make_shared<std::promise<absl::StatusOr<PublishResult>>>();
  const auto future = promise->get_future().share();
  const Flow flow = broker().Publish(
      MakeBatch(messages), options,
      [promise](absl::StatusOr<PublishResult> result) { promise->set_value(std::move(result)); });
  return {.flow = flow, .future = future};
}

std::vector<MessageOutcome> Contract::Publish(const Messages& messages,
                                              const PublishOptions& options) {
  std::vector<MessageOutcome> outcomes = StartPublish(messages, options).result().value().messages;
  WaitForDelivery();
  return outcomes;
}

std::string Contract::GetPublishErrorReason(const Messages& messages,
                                            const PublishOptions& options) {
  std::string reason = wire::ReasonOf(StartPublish(messages, options).result().status());
  WaitForDelivery();
  return reason;
}

}  // namespace subgate::testing
