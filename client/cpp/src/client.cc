#include "subgate/client.h"

#include <utility>

#include "absl/memory/memory.h"
#include "client/cpp/src/consumer.h"
#include "client/cpp/src/live_subscriber.h"
#include "client/cpp/src/publisher.h"
#include "client/cpp/src/requester.h"
#include "client/cpp/src/unary_publish.h"
#include "wire/error.h"
#include "wire/subject.h"
#include "wire/text.h"

namespace subgate::client {
namespace {

constexpr size_t kMaxIdleRequesters = 16;

absl::Status CheckPatterns(const std::vector<std::string>& patterns) {
  absl::Status status;
  for (const std::string& pattern : patterns) status.Update(wire::CheckPattern(pattern));
  return status;
}

void SendReply(Publisher& publisher, const Connection& connection, const Message& request,
               const absl::StatusOr<std::string>& result) {
  if (request.reply_to().empty()) return;
  OutgoingMessage reply = {.subject = request.reply_to()};
  std::string quoted;
  if (result.ok()) {
    reply.data = *result;
  } else {
    reply.error_code = result.status().code();
    reply.error_message = wire::ToStd(result.status().message());
    if (!wire::IsUtf8(reply.error_message)) {
      quoted = wire::Quote(reply.error_message);
      reply.error_message = quoted;
    }
  }
  const absl::Status status = publisher.Publish(reply, nullptr, Require::kNothing);
  if (!status.ok()) connection.ReportError(wire::WithPrefix("a reply was not sent: ", status));
}

}  // namespace

Subscription::Subscription(std::shared_ptr<Subscriber> subscriber)
    : subscriber_(std::move(subscriber)) {}

Subscription& Subscription::operator=(Subscription&& other) noexcept {
  // The destructor of `previous` unsubscribes the old subscriber.
  const Subscription previous(std::exchange(subscriber_, std::move(other.subscriber_)));
  return *this;
}

Subscription::~Subscription() { Unsubscribe(); }

void Subscription::Unsubscribe() {
  // Copy the pointer, because unsubscribing destroys the handler, which may own this object.
  const std::shared_ptr<Subscriber> subscriber = subscriber_;
  if (subscriber == nullptr) return;
  subscriber->Stop();
  subscriber->Wait().IgnoreError();
}

absl::Status Subscription::Wait() {
  return subscriber_ == nullptr ? absl::OkStatus() : subscriber_->Wait();
}

struct Client::State {
  absl::StatusOr<Subscription> StartSubscriber(std::shared_ptr<Subscriber> subscriber) {
    {
      const absl::MutexLock lock(&mutex);
      if (closing) return MakeClientClosedError();
      // Pruning only when the vector is full takes amortized constant time.
      if (subscribers.size() == subscribers.capacity()) {
        std::erase_if(subscribers, [](const auto& entry) { return entry.expired(); });
        subscribers.reserve(2 * subscribers.size());
      }
      subscribers.push_back(subscriber);
    }
    if (absl::Status status = subscriber->Subscribe(); !status.ok()) return status;
    return Subscription(std::move(subscriber));
  }

  // Each stream opens on first use.
  const std::shared_ptr<Connection> connection;
  const std::shared_ptr<Publisher> publisher =
      std::make_shared<Publisher>(connection, Publisher::Mode::kConfirmed);
  // Replies have a separate stream, so that backpressure on publishes does not delay them.
  const std::shared_ptr<Publisher> replies =
      std::make_shared<Publisher>(connection, Publisher::Mode::kUnconfirmed);
  const std::shared_ptr<Requester> requester =
      std::make_shared<Requester>(connection, GetSharedQueue());

  absl::Mutex mutex;
  std::vector<std::weak_ptr<Subscriber>> subscribers ABSL_GUARDED_BY(mutex);
  std::vector<std::unique_ptr<BlockingRequester>> idle_requesters ABSL_GUARDED_BY(mutex);
  bool closing ABSL_GUARDED_BY(mutex) = false;
};

Client::Client(std::unique_ptr<State> state) : state_(std::move(state)) {}

absl::StatusOr<std::unique_ptr<Client>> Client::Connect(ClientOptions options) {
  absl::StatusOr<std::shared_ptr<Connection>> connection = Connection::Open(std::move(options));
  if (!connection.ok()) return connection.status();
  return absl::WrapUnique(new Client(absl::WrapUnique(new State{*std::move(connection)})));
}

Client::~Client() {
  std::vector<std::shared_ptr<Subscriber>> subscribers;
  {
    const absl::MutexLock lock(&state_->mutex);
    state_->closing = true;
    for (const auto& entry : state_->subscribers) {
      if (auto subscriber = entry.lock()) subscribers.push_back(std::move(subscriber));
    }
  }
  for (const auto& subscriber : subscribers) subscriber->Stop();
  state_->requester->Close();
  for (const auto& subscriber : subscribers) subscriber->Wait().IgnoreError();
  state_->requester->WaitUntilFinished();
  state_->replies->Close();
  state_->publisher->Close();
}

absl::Status Client::Publish(const OutgoingMessage& message) {
  return state_->publisher->Publish(message, nullptr, Require::kNothing);
}

absl::Status Client::Publish(std::string_view subject, std::string_view data) {
  return Publish({.subject = subject, .data = data});
}

absl::Status Client::PublishAsync(const OutgoingMessage& message, PublishCallback done,
                                  Require require) {
  return state_->publisher->Publish(message, done ? &done : nullptr, require);
}

absl::Status Client::Flush(absl::Duration timeout) {
  const absl::Status status = state_->publisher->WaitForPending(timeout);
  return status.ok() ? state_->publisher->ConsumeFirstError() : status;
}

absl::StatusOr<PublishResult> Client::PublishConfirmed(const OutgoingMessage& message,
                                                       const PublishOptions& options) {
  absl::StatusOr<std::vector<PublishResult>> results = PublishBatch({&message, 1}, options);
  if (!results.ok()) return results.status();
  return std::move(results->front());
}

absl::StatusOr<std::vector<PublishResult>> Client::PublishBatch(
    std::span<const OutgoingMessage> messages, const PublishOptions& options) {
  return PublishUnary(*state_->connection, *state_->publisher, messages, options);
}

absl::StatusOr<Subscription> Client::Subscribe(std::string_view subject, MessageHandler handler) {
  return Subscribe({.subjects = {std::string(subject)}}, std::move(handler));
}

absl::StatusOr<Subscription> Client::Subscribe(SubscribeOptions options, MessageHandler handler) {
  absl::Status status = CheckPatterns(options.subjects);
  if (!options.queue_group.empty()) {
    status.Update(wire::CheckName("queue group", options.queue_group));
  }
  if (!status.ok()) return status;
  return state_->StartSubscriber(
      CreateLiveSubscriber(state_->connection, std::move(options), std::move(handler)));
}

absl::StatusOr<Subscription> Client::Consume(const ConsumeOptions& options,
                                             DurableHandler handler) {
  absl::Status status = wire::CheckName("durable", options.durable);
  status.Update(CheckPatterns(options.subjects));
  if (!status.ok()) return status;
  return state_->StartSubscriber(CreateConsumer(state_->connection, options, std::move(handler)));
}

absl::StatusOr<Subscription> Client::Respond(std::string_view subject, RequestHandler handler) {
  return Respond({.subjects = {std::string(subject)}, .queue_group = kResponderGroup},
                 std::move(handler));
}

absl::StatusOr<Subscription> Client::Respond(SubscribeOptions options, RequestHandler handler) {
  // The state outlives every handler.
  return Subscribe(std::move(options), [&state = *state_,
                                        handler = std::move(handler)](const Message& request) {
    // A reply to a subject that is not an inbox is an ordinary publish, subject to backpressure and
    // rejection.
    Publisher& publisher = wire::IsInbox(request.reply_to()) ? *state.replies : *state.publisher;
    const absl::Status exception_status = state.connection->CatchExceptions(
        [&] { SendReply(publisher, *state.connection, request, handler(request)); });
    if (!exception_status.ok()) SendReply(publisher, *state.connection, request, exception_status);
  });
}

absl::StatusOr<OwnedMessage> Client::Request(const OutgoingMessage& message,
                                             absl::Duration timeout) {
  absl::StatusOr<std::vector<OwnedMessage>> replies = RequestMany(message, {.timeout = timeout});
  if (!replies.ok()) return replies.status();
  if (absl::Status error = replies->front().error(); !error.ok()) {
    return wire::WithReason(std::move(error), wire::GetReasonName(wire::Reason::kResponderError));
  }
  return std::move(replies->front());
}

absl::StatusOr<OwnedMessage> Client::Request(std::string_view subject, std::string_view data,
                                             absl::Duration timeout) {
  return Request({.subject = subject, .data = data}, timeout);
}

absl::StatusOr<std::vector<OwnedMessage>> Client::RequestMany(const OutgoingMessage& message,
                                                              const RequestOptions& options) {
  std::unique_ptr<BlockingRequester> requester;
  {
    const absl::MutexLock lock(&state_->mutex);
    if (!state_->idle_requesters.empty()) {
      requester = std::move(state_->idle_requesters.back());
      state_->idle_requesters.pop_back();
    }
  }
  if (requester == nullptr) requester = std::make_unique<BlockingRequester>(state_->connection);
  absl::StatusOr<std::vector<OwnedMessage>> replies = requester->Request(message, options);
  const absl::MutexLock lock(&state_->mutex);
  if (state_->idle_requesters.size() < kMaxIdleRequesters)
    state_->idle_requesters.push_back(std::move(requester));
  return replies;
}

absl::Status Client::RequestAsync(const OutgoingMessage& message, ReplyCallback callback,
                                  const RequestOptions& options) {
  if (!callback) return MakeInvalidArgumentError("RequestAsync requires a callback");
  return state_->requester->Send(message, std::move(callback), options);
}

absl::StatusOr<std::string> Client::Call(const std::string& method, std::string_view request) {
  return state_->connection->Call(method, grpc::Slice(request.data(), request.size()),
                                  state_->connection->options().timeout);
}

}  // namespace subgate::client
