// NATS through nats.c, the client library that gateways use themselves.
#include <nats/nats.h>

#include <atomic>
#include <vector>

#include "absl/strings/str_cat.h"
#include "tests/benchmarks/driver/connection.h"

namespace subgate::bench {
namespace {

void CheckNats(natsStatus status) {
  if (status != NATS_OK) Fail(natsStatus_GetText(status));
}

class NatsCConnection final : public Connection {
 public:
  explicit NatsCConnection(const Endpoint& endpoint) : endpoint_(endpoint) {
    // Without spinlocks, as in the gateway: on few cores, that is faster.
    static const natsStatus opened = nats_Open(0);
    CheckNats(opened);
    const std::string url = absl::StrCat("nats://127.0.0.1:", endpoint.port);
    CheckNats(natsConnection_ConnectTo(&connection_, url.c_str()));
  }

  ~NatsCConnection() override {
    natsConnection_Close(connection_);
    for (int remaining = running_count_; remaining != 0; remaining = running_count_)
      running_count_.wait(remaining);
    for (natsSubscription* const subscription : subscriptions_) {
      natsSubscription_Destroy(subscription);
    }
    natsConnection_Destroy(connection_);
  }

  void Publish(std::string_view subject, std::string_view data) override {
    CheckNats(natsConnection_Publish(connection_, GetNullTerminated(subject), data.data(),
                                     static_cast<int>(data.size())));
  }

  void Subscribe(std::span<const std::string> patterns, std::string_view queue_group,
                 const Handler& handler) override {
    if (!queue_group.empty()) Fail("this client has no queue groups");
    handler_ = handler;
    for (const std::string& pattern : patterns) AddSubscription(pattern);
  }

  // Setting up and counting are not measured, so the minimal client does them.
  void CreateDurable(const std::string& subject) override {
    admin_ = ConnectNats(endpoint_);
    admin_->CreateDurable(subject);
  }
  uint64_t GetBacklogCount(const std::string& subject) override {
    return admin_->GetBacklogCount(subject);
  }

  // As js_PublishAsync() does it, without that call's table of pending messages.
  void SetStoredHandler(const Handler& handler) override {
    handler_ = [&handler](std::string_view response) {
      if (!response.contains("\"seq\"")) Fail(response);
      handler({});
    };
    AddSubscription(inbox_);
  }

  void PublishStored(std::string_view subject, std::string_view data,
                     std::string_view id) override {
    if (!id.empty()) Fail("this client sends no ids");
    CheckNats(natsConnection_PublishRequest(connection_, GetNullTerminated(subject), inbox_.c_str(),
                                            data.data(), static_cast<int>(data.size())));
  }

 private:
  const char* GetNullTerminated(std::string_view subject) {
    if (subject_ != subject) subject_ = subject;
    return subject_.c_str();
  }

  void AddSubscription(const std::string& pattern) {
    const auto deliver = [](natsConnection*, natsSubscription*, natsMsg* message, void* self) {
      static_cast<NatsCConnection*>(self)->handler_(
          {natsMsg_GetData(message), static_cast<size_t>(natsMsg_GetDataLength(message))});
      natsMsg_Destroy(message);
    };
    const auto finish = [](void* self) {
      std::atomic<int>& running_count = static_cast<NatsCConnection*>(self)->running_count_;
      if (--running_count == 0) running_count.notify_all();
    };
    natsSubscription*& subscription = subscriptions_.emplace_back();
    CheckNats(natsConnection_Subscribe(&subscription, connection_, pattern.c_str(), deliver, this));
    CheckNats(natsSubscription_SetPendingLimits(subscription, -1, -1));
    ++running_count_;
    CheckNats(natsSubscription_SetOnCompleteCB(subscription, finish, this));
    CheckNats(natsConnection_Flush(connection_));
  }

  static inline std::atomic<int> count_ = 0;

  const Endpoint endpoint_;
  const std::string inbox_ = absl::StrCat("_INBOX.c.", count_++);
  natsConnection* connection_ = nullptr;
  std::vector<natsSubscription*> subscriptions_;
  std::atomic<int> running_count_ = 0;
  Handler handler_;
  std::string subject_;
  std::unique_ptr<Connection> admin_;
};

}  // namespace

std::unique_ptr<Connection> ConnectNatsC(const Endpoint& endpoint) {
  return std::make_unique<NatsCConnection>(endpoint);
}

}  // namespace subgate::bench
