// The C++ client of a subgate gateway. docs/client.md is the guide.
//
// Every method may be called from any thread and from inside a handler. Handlers and callbacks run
// on the library's threads: serially and in order for one subscription, and possibly concurrently
// for different subscriptions.
#pragma once

#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "subgate/types.h"

namespace subgate::client {

class Subscriber;

// A handle to a subscription, which persists across reconnects. Destroying it unsubscribes.
class Subscription {
 public:
  Subscription() = default;
  explicit Subscription(std::shared_ptr<Subscriber> subscriber);
  Subscription(Subscription&&) noexcept = default;
  Subscription& operator=(Subscription&& other) noexcept;
  ~Subscription();

  // Prevents further handler calls and waits for a running one, unless that would deadlock, as from
  // inside that handler. A consumer sends its pending acknowledgements and releases its unhandled
  // messages.
  void Unsubscribe();

  // Waits until the subscription ends. Returns OK after Unsubscribe() or `max_messages`, and
  // otherwise the permanent error that ended it.
  absl::Status Wait();

 private:
  std::shared_ptr<Subscriber> subscriber_;
};

// The default queue group of Respond(), so that only one of several responders replies.
constexpr char kResponderGroup[] = "responders";

// While events arrive less than `time` apart, a thread busy-polls instead of sleeping, which avoids
// wake-up latency but occupies a core. The setting is process-wide. The default is 100
// microseconds, and zero disables busy polling.
void SetBusyPollTime(absl::Duration time);

// One connection to a gateway, which reconnects automatically.
class Client {
 public:
  // Fails with UNAVAILABLE if the gateway is unreachable.
  static absl::StatusOr<std::unique_ptr<Client>> Connect(ClientOptions options = {});

  // Ends the subscriptions, flushes buffered messages and fails the requests in flight. No handler
  // or callback runs afterwards. Must not be called from one of this client's handlers or
  // callbacks.
  ~Client();
  Client(const Client&) = delete;
  Client& operator=(const Client&) = delete;

  // Queues a message, blocking only while the buffer is full. An idle client sends it immediately,
  // and a busy one with its next batch. Returns validation errors. A later failure is passed to
  // `on_error` and returned by the next Flush().
  absl::Status Publish(const OutgoingMessage& message);
  absl::Status Publish(std::string_view subject, std::string_view data);

  // Like Publish(), but passes the result to `done`, which runs exactly once if this returns OK.
  // Success means that the message is in the buffers of live subscribers and, if a durable
  // subscription matches, on disk.
  absl::Status PublishAsync(const OutgoingMessage& message, PublishCallback done,
                            Require require = Require::kNothing);

  // Waits until all previously queued messages have completed. Returns the first failure of a
  // Publish() since the last Flush().
  absl::Status Flush(absl::Duration timeout = absl::InfiniteDuration());

  // Publishes and waits for the result. A batch is published atomically.
  absl::StatusOr<PublishResult> PublishConfirmed(const OutgoingMessage& message,
                                                 const PublishOptions& options = {});
  absl::StatusOr<std::vector<PublishResult>> PublishBatch(std::span<const OutgoingMessage> messages,
                                                          const PublishOptions& options = {});

  // Returns once the gateway has confirmed the subscription. Every matching message published
  // afterwards is delivered, or a gap is reported.
  absl::StatusOr<Subscription> Subscribe(std::string_view subject, MessageHandler handler);
  absl::StatusOr<Subscription> Subscribe(SubscribeOptions options, MessageHandler handler);

  // Consumes a durable subscription. Extends each message's ack deadline until `handler` returns,
  // then sends its verdict. An exception from `handler` is treated as a nack.
  absl::StatusOr<Subscription> Consume(const ConsumeOptions& options, DurableHandler handler);

  // Replies to each request with the result of `handler`. The first overload joins kResponderGroup.
  absl::StatusOr<Subscription> Respond(std::string_view subject, RequestHandler handler);
  absl::StatusOr<Subscription> Respond(SubscribeOptions options, RequestHandler handler);

  // Returns the first reply. Fails immediately with NOT_FOUND if there is no responder.
  absl::StatusOr<OwnedMessage> Request(const OutgoingMessage& message,
                                       absl::Duration timeout = RequestOptions().timeout);
  absl::StatusOr<OwnedMessage> Request(std::string_view subject, std::string_view data,
                                       absl::Duration timeout = RequestOptions().timeout);

  // Returns the replies that arrive before the timeout, and fails if there are none. A responder's
  // failure is available as its reply's error().
  absl::StatusOr<std::vector<OwnedMessage>> RequestMany(const OutgoingMessage& message,
                                                        const RequestOptions& options);

  // Queues a request without waiting for earlier ones. If this returns OK, `callback` runs for each
  // reply or failure, with `more` false on the last call. A client runs these callbacks serially.
  absl::Status RequestAsync(const OutgoingMessage& message, ReplyCallback callback,
                            const RequestOptions& options = {});

  // Makes any unary call, such as "/subgate.v1.AdminService/GetDurable", with encoded messages.
  // subgate/admin.h has typed calls.
  absl::StatusOr<std::string> Call(const std::string& method, std::string_view request);

 private:
  struct State;
  explicit Client(std::unique_ptr<State> state);

  std::unique_ptr<State> state_;
};

}  // namespace subgate::client
