// subgate through its public client library, with default settings.
#include <utility>

#include "absl/strings/str_cat.h"
#include "subgate/admin.h"
#include "subgate/client.h"
#include "tests/benchmarks/driver/connection.h"

namespace subgate::bench {
namespace {

void CheckLibraryStatus(const absl::Status& status) {
  if (!status.ok()) Fail(status.ToString());
}

template <typename Value>
Value GetValueOrFail(absl::StatusOr<Value> value) {
  CheckLibraryStatus(value.status());
  return *std::move(value);
}

client::ClientOptions BuildClientOptions(const Endpoint& endpoint) {
  client::ClientOptions options = {.address = absl::StrCat("127.0.0.1:", endpoint.port),
                                   .token_file = endpoint.token_file,
                                   .on_error = CheckLibraryStatus};
  if (!endpoint.unix_socket.empty()) options.address = "unix:" + endpoint.unix_socket;
  if (!endpoint.ca_file.empty()) options.tls = {.ca_file = endpoint.ca_file};
  return options;
}

class LibraryConnection final : public Connection {
 public:
  explicit LibraryConnection(const Endpoint& endpoint)
      : endpoint_(endpoint),
        headers_(endpoint_.headers.begin(), endpoint_.headers.end()),
        client_(GetValueOrFail(client::Client::Connect(BuildClientOptions(endpoint)))) {}

  void Publish(std::string_view subject, std::string_view data) override {
    CheckLibraryStatus(client_->Publish({.subject = subject, .data = data, .headers = headers_}));
  }

  void Subscribe(std::span<const std::string> patterns, std::string_view queue_group,
                 const Handler& handler) override {
    subscription_ = GetValueOrFail(client_->Subscribe(
        {.subjects = {patterns.begin(), patterns.end()}, .queue_group = std::string(queue_group)},
        [&handler](const client::Message& message) { handler(message.data()); }));
  }

  void Unsubscribe() override { subscription_.Unsubscribe(); }

  void StartEchoResponder(const std::string& subject) override {
    subscription_ = GetValueOrFail(client_->Respond(
        subject, [](const client::Message& request) { return std::string(request.data()); }));
  }

  void SetReplyHandler(const Handler& handler) override { handler_ = &handler; }

  void Request(std::string_view subject, std::string_view data) override {
    CheckLibraryStatus(client_->RequestAsync({.subject = subject, .data = data},
                                             [this](const client::Reply& reply) {
                                               CheckLibraryStatus(reply.status);
                                               (*handler_)(reply.message->data());
                                             }));
  }

  // The durable subscription is named after the subject.
  void CreateDurable(const std::string& subject) override {
    GetValueOrFail(client::Admin(*client_).CreateDurable({.name = subject, .subjects = {subject}}));
  }

  void SetStoredHandler(const Handler& handler) override { handler_ = &handler; }

  void PublishStored(std::string_view subject, std::string_view data,
                     std::string_view id) override {
    CheckLibraryStatus(client_->PublishAsync({.subject = subject, .data = data, .id = id},
                                             [this](const absl::Status& status, bool duplicate) {
                                               CheckLibraryStatus(status);
                                               if (duplicate)
                                                 Fail("a new id was reported as a duplicate");
                                               (*handler_)({});
                                             }));
  }

  void Consume(const std::string& subject, const Handler& handler) override {
    subscription_ = GetValueOrFail(
        client_->Consume({.durable = subject}, [this, &handler](const client::Message& message) {
          if (endpoint_.nack_first && message.delivery_attempt() == 1) {
            return client::Verdict::Nack("", absl::ZeroDuration());
          }
          handler(message.data());
          return client::Verdict::Ack();
        }));
  }

  uint64_t GetBacklogCount(const std::string& subject) override {
    return GetValueOrFail(client::Admin(*client_).GetDurable(subject)).backlog_count;
  }

 private:
  const Endpoint endpoint_;
  const std::vector<wire::Header> headers_;
  const Handler* handler_ = nullptr;
  const std::unique_ptr<client::Client> client_;
  client::Subscription subscription_;
};

}  // namespace

std::unique_ptr<Connection> ConnectLibrary(const Endpoint& endpoint) {
  return std::make_unique<LibraryConnection>(endpoint);
}

}  // namespace subgate::bench
