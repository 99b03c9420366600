#include "server/backends/nats/connection.h"

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <future>
#include <map>
#include <mutex>
#include <set>
#include <string_view>
#include <thread>
#include <utility>
#include <vector>

#include "server/backends/nats/request_tracker.h"
#include "server/backends/nats/server_pool.h"
#include "server/util/log.h"
#include "server/util/random.h"
#include "server/util/status_macros.h"
#include "wire/error.h"

namespace subgate::nats {
namespace {

// Network timeouts use real time, even if the gateway's Clock is simulated.
using SteadyClock = std::chrono::steady_clock;
constexpr std::chrono::milliseconds kBacklogCheckInterval{100};
constexpr std::chrono::milliseconds kPingInterval{1000};
constexpr std::chrono::milliseconds kMinSwitchInterval{1000};

// The jitter keeps gateways from reconnecting all at once.
std::chrono::milliseconds ComputeReconnectDelay() {
  return std::chrono::milliseconds(100 + GenerateSecureRandom() % 200);
}

absl::Status MakeDisconnectedError(absl::string_view cause) {
  return wire::Error(wire::Reason::kNatsUnavailable,
                     absl::StrCat(cause, "; retry, on another gateway if there is one"));
}

// A write function for Post() that owns a copy of one message.
class SingleMessageWrite {
 public:
  SingleMessageWrite(const OutboundMessage& message, std::string reply)
      : subject_(message.subject),
        reply_(std::move(reply)),
        headers_(message.headers.begin(), message.headers.end()),
        data_(message.data) {}

  absl::Status operator()(MessageWriter& writer) const {
    const std::vector<wire::Header> headers(headers_.begin(), headers_.end());
    return writer.Write({.subject = subject_, .reply = reply_, .headers = headers, .data = data_});
  }

 private:
  std::string subject_;
  std::string reply_;
  std::vector<std::pair<std::string, std::string>> headers_;
  std::string data_;
};

class ReconnectingConnection final : public Connection {
 public:
  ReconnectingConnection(ServerPool server_pool, Config config, Clock& clock)
      : config_(std::move(config)),
        requests_(std::make_shared<RequestTracker>(clock)),
        server_pool_(std::move(server_pool)) {
    // Subscribe() assigns ids from 1.
    subscriptions_[0] = std::make_shared<SubscriptionSpec>(
        requests_->reply_pattern(), "",
        std::bind_front(&RequestTracker::HandleResponse, requests_));
    thread_ = std::thread([this] { Run(); });
  }
  ~ReconnectingConnection() override { StopThread(); }

  void Close() override { StopThread(); }

  absl::Status CheckReady() const override {
    const std::scoped_lock lock(mutex_);
    return ready_status_;
  }

  absl::Status WaitForFirstAttempt() override { return first_attempt_.get(); }
  size_t max_payload() const override { return max_payload_; }
  void SwitchServer() override { SetFlagAndWake(switch_requested_); }

  void Post(std::function<absl::Status(MessageWriter&)> write, DoneCallback done) override {
    Submit({.write = std::move(write), .done = std::move(done)});
  }

  void Publish(const OutboundMessage& message, DoneCallback done) override {
    Post(SingleMessageWrite(message, std::string(message.reply)), std::move(done));
  }

  void Request(const OutboundMessage& message, absl::Duration timeout,
               ResponseCallback on_response) override {
    std::string reply_subject = requests_->AddRequest(timeout, std::move(on_response));
    Post(SingleMessageWrite(message, reply_subject),
         [this, reply_subject](const absl::Status& status) {
           if (!status.ok()) requests_->CompleteRequest(reply_subject, status);
         });
  }

  ScopedHandle Subscribe(std::string subject, std::string queue_group,
                         MessageHandler handler) override {
    const uint64_t id = next_subscription_id_.fetch_add(1);
    Submit({.subscription_id = id,
            .spec = std::make_shared<SubscriptionSpec>(std::move(subject), std::move(queue_group),
                                                       std::move(handler))});
    return ScopedHandle([this, id] { Submit({.subscription_id = id}); });
  }

 private:
  // A write (`write`), a subscribe (`subscription_id` and `spec`) or an unsubscribe (only the id).
  struct Operation {
    std::function<absl::Status(MessageWriter&)> write = {};
    uint64_t subscription_id = 0;
    std::shared_ptr<const SubscriptionSpec> spec = {};
    DoneCallback done = {};  // Only a write has one.
    absl::Status result = {};
  };

  void StopThread() {
    SetFlagAndWake(stopping_);
    if (thread_.joinable()) thread_.join();
    requests_->WaitForCallbacks();
  }

  void SetFlagAndWake(std::atomic<bool>& flag) {
    const std::scoped_lock lock(mutex_);
    flag = true;
    wakeup_.notify_one();
  }

  void SetReadyStatus(absl::Status status) {
    const std::scoped_lock lock(mutex_);
    ready_status_ = std::move(status);
  }

  void Submit(Operation operation) {
    std::unique_lock lock(mutex_);
    const absl::Status status = ready_status_;
    // Subscription changes are also accepted while disconnected.
    if (status.ok() || (operation.subscription_id != 0 && !stopping_)) {
      operations_.push_back(std::move(operation));
      lock.unlock();
      wakeup_.notify_one();
      return;
    }
    lock.unlock();
    if (operation.done) operation.done(status);
  }

  std::vector<Operation> DequeueOperations() {
    const std::scoped_lock lock(mutex_);
    return std::exchange(operations_, {});
  }

  // The functions below run on the connection's thread.

  void Run() {
    bool has_attempted = false;
    while (!stopping_) {
      const absl::Status status = server_ == nullptr ? Connect() : ProcessOperations();
      if (!status.ok()) Disconnect(status);
      if (!has_attempted) first_attempt_promise_.set_value(status);
      has_attempted = true;
      if (status.ok()) continue;
      // The first reconnect of an outage is immediate.
      if (is_in_outage_) {
        std::unique_lock lock(mutex_);
        wakeup_.wait_for(lock, ComputeReconnectDelay(), [this] { return stopping_.load(); });
      }
      is_in_outage_ = true;
    }
    Disconnect(absl::UnavailableError("the gateway is stopping"));
    subscriptions_.clear();
    if (!has_attempted) first_attempt_promise_.set_value(CheckReady());
  }

  absl::StatusOr<std::unique_ptr<ServerConnection>> ConnectToServer(bool exclude_previous) {
    const ServerConnection::Options options = {
        .name = config_.name,
        .ordered = config_.ordered,
        .on_idle = config_.on_idle,
        .on_interrupted = [this] { SetFlagAndWake(interrupted_); }};
    return server_pool_.Connect(options, exclude_previous, [this] { return stopping_.load(); });
  }

  absl::Status Connect() {
    absl::StatusOr<std::unique_ptr<ServerConnection>> server =
        ConnectToServer(/*exclude_previous=*/false);
    SUBGATE_RETURN_IF_ERROR(server.status());
    // Only subscription changes are queued. They must take effect before CheckReady() is OK.
    for (Operation& operation : DequeueOperations()) Execute(operation).IgnoreError();
    return ActivateServer(*std::move(server));
  }

  absl::Status ActivateServer(std::unique_ptr<ServerConnection> server) {
    server_ = std::move(server);
    for (const auto& [id, spec] : subscriptions_) {
      SUBGATE_RETURN_IF_ERROR(AddServerToError(server_->Subscribe(id, spec)));
    }
    SUBGATE_RETURN_IF_ERROR(FlushServer());
    max_payload_ = server_->max_payload();
    is_in_outage_ = false;
    switch_requested_ = false;
    logged_errors_.clear();
    Log(connect_log_level(), config_.name, " is connected to NATS at ", server_->url().Origin());
    SetReadyStatus(absl::OkStatus());
    ReportState(/*connected=*/true);
    return absl::OkStatus();
  }

  void Disconnect(const absl::Status& cause) {
    const absl::Status error = MakeDisconnectedError(cause.message());
    SetReadyStatus(error);
    const bool is_new_error = logged_errors_.emplace(cause.message()).second;
    if (is_new_error && !stopping_) Log(LogLevel::kWarning, config_.name, ": ", cause.message());
    CloseServer(error);
    for (Operation& operation : DequeueOperations()) {
      Execute(operation).IgnoreError();
      if (operation.done) operation.done(error);
    }
  }

  void CloseServer(const absl::Status& request_error) {
    if (server_ != nullptr) server_pool_.UpdateDiscoveredServers(*server_);
    server_.reset();
    ReportState(/*connected=*/false);
    requests_->FailAllRequests(request_error);
  }

  void ReportState(bool connected) {
    if (connected == reported_connected_) return;
    reported_connected_ = connected;
    if (config_.on_state_change) config_.on_state_change(connected);
  }

  // Executes all queued operations, and confirms them with one round trip.
  absl::Status ProcessOperations() {
    {
      std::unique_lock lock(mutex_);
      wakeup_.wait_for(lock, kBacklogCheckInterval,
                       [this] { return !operations_.empty() || interrupted_ || stopping_; });
    }
    std::vector<Operation> operations = DequeueOperations();
    for (Operation& operation : operations) operation.result = Execute(operation);
    const bool was_interrupted = interrupted_.exchange(false);
    const bool needs_flush = was_interrupted || !operations.empty() ||
                             SteadyClock::now() - last_flush_time_ >= kPingInterval;
    const absl::Status flush_status = needs_flush ? FlushServer() : absl::OkStatus();
    // A callback that receives the error must already see it in CheckReady().
    if (!flush_status.ok()) SetReadyStatus(MakeDisconnectedError(flush_status.message()));
    for (Operation& operation : operations) {
      if (operation.done) operation.done(flush_status.ok() ? operation.result : CheckReady());
    }
    SUBGATE_RETURN_IF_ERROR(flush_status);
    SUBGATE_RETURN_IF_ERROR(AddServerToError(server_->CheckBacklog()));
    const bool should_switch = server_->is_lame_duck() || switch_requested_;
    if (should_switch && SteadyClock::now() >= next_switch_time_) return TrySwitchServer();
    return absl::OkStatus();
  }

  // Keeps the current server if no other accepts a connection.
  absl::Status TrySwitchServer() {
    switch_requested_ = false;
    server_pool_.UpdateDiscoveredServers(*server_);
    absl::StatusOr<std::unique_ptr<ServerConnection>> next_server =
        ConnectToServer(/*exclude_previous=*/true);
    next_switch_time_ = SteadyClock::now() + kMinSwitchInterval;
    if (!next_server.ok()) return absl::OkStatus();
    Log(connect_log_level(), config_.name, " leaves ", server_->url().Origin(),
        server_->is_lame_duck() ? ", which is about to stop"
                                : ", which appears to be partitioned from its cluster");
    // Close the old connection first, or subscribers would receive some messages twice.
    CloseServer(MakeDisconnectedError("the gateway moved to another NATS server"));
    return ActivateServer(*std::move(next_server));
  }

  absl::Status FlushServer() {
    const absl::Status status = server_->Flush();
    last_flush_time_ = SteadyClock::now();
    return AddServerToError(status);
  }

  absl::Status AddServerToError(const absl::Status& status) const {
    if (status.ok()) return status;
    return absl::UnavailableError(
        absl::StrCat("lost NATS at ", server_->url().Origin(), ": ", status.message()));
  }

  // While disconnected, only updates `subscriptions_`.
  absl::Status Execute(Operation& operation) {
    const uint64_t id = operation.subscription_id;
    if (operation.spec != nullptr) {
      subscriptions_[id] = operation.spec;
    } else if (id != 0) {
      subscriptions_.erase(id);
    }
    if (server_ == nullptr) return absl::OkStatus();
    if (operation.write) {
      // Releases the function's captures before the round trip.
      const auto write = std::exchange(operation.write, nullptr);
      return write(*server_);
    }
    if (operation.spec != nullptr) return server_->Subscribe(id, operation.spec);
    server_->Unsubscribe(id);
    return absl::OkStatus();
  }

  LogLevel connect_log_level() const {
    return config_.switches_often ? LogLevel::kDebug : LogLevel::kInfo;
  }

  const Config config_;
  const std::shared_ptr<RequestTracker> requests_;
  std::atomic<uint64_t> next_subscription_id_ = 1;
  std::atomic<size_t> max_payload_ = 0;
  std::promise<absl::Status> first_attempt_promise_;
  const std::shared_future<absl::Status> first_attempt_ = first_attempt_promise_.get_future();

  // Guards `ready_status_` and `operations_`, and is held to set the three flags.
  mutable std::mutex mutex_;
  absl::Status ready_status_ = MakeDisconnectedError("the gateway has not reached NATS yet");
  std::vector<Operation> operations_;
  std::atomic<bool> stopping_ = false;
  std::atomic<bool> interrupted_ = false;
  std::atomic<bool> switch_requested_ = false;
  std::condition_variable wakeup_;

  // Only the connection's thread uses these.
  ServerPool server_pool_;
  std::unique_ptr<ServerConnection> server_;  // Null while disconnected.
  std::map<uint64_t, std::shared_ptr<const SubscriptionSpec>> subscriptions_;
  SteadyClock::time_point last_flush_time_;
  SteadyClock::time_point next_switch_time_;
  bool is_in_outage_ = false;
  std::set<std::string> logged_errors_;  // Each distinct error is logged once per outage.
  bool reported_connected_ = false;

  std::thread thread_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<Connection>> Connection::Open(const ConnectionOptions& options,
                                                             Config config, Clock& clock) {
  absl::StatusOr<ServerPool> server_pool = ServerPool::Create(options);
  SUBGATE_RETURN_IF_ERROR(server_pool.status());
  return std::make_unique<ReconnectingConnection>(*std::move(server_pool), std::move(config),
                                                  clock);
}

void Connection::Flush(DoneCallback done) {
  Post([](MessageWriter&) { return absl::OkStatus(); }, std::move(done));
}

absl::StatusOr<InboundMessage> Connection::RequestAndWait(const OutboundMessage& message,
                                                          absl::Duration timeout) {
  const auto response = std::make_shared<std::promise<absl::StatusOr<InboundMessage>>>();
  Request(message, timeout, [response](absl::StatusOr<InboundMessage> result) {
    response->set_value(std::move(result));
  });
  return response->get_future().get();
}

std::string GenerateUniqueToken() {
  constexpr std::string_view kAlphabet =
      "0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz";
  std::string token(22, '\0');
  for (char& character : token) character = kAlphabet[GenerateSecureRandom() % kAlphabet.size()];
  return token;
}

}  // namespace subgate::nats
