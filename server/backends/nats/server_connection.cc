#include "server/backends/nats/server_connection.h"

#include <nats/nats.h>

#include <atomic>
#include <cstdlib>
#include <map>
#include <span>
#include <tuple>
#include <utility>

#include "absl/strings/str_cat.h"
#include "server/backends/nats/callback_counter.h"
#include "server/backends/nats/server_version.h"
#include "server/util/mutex.h"
#include "server/util/rate_limited_log.h"
#include "server/util/status_macros.h"
#include "wire/error.h"
#include "wire/subject.h"
#include "wire/text.h"

namespace subgate::nats {
namespace {

constexpr int64_t kConnectTimeoutMs = 2000;
// A server that takes longer to read a write, or to respond to a ping, is considered lost.
constexpr int64_t kIoTimeoutMs = 4000;
constexpr int kSocketBufferBytes = 256 << 10;
// The limits of the messages that nats.c queues for one subscription's handler.
constexpr int kMaxPendingBytes = 48 << 20;
constexpr int kMaxPendingMessages = 250'000;
// The limit for all subscriptions together, including nats.c's approximate overhead.
constexpr uint64_t kMaxBacklogBytes = uint64_t{192} << 20;
constexpr uint64_t kMessageOverheadBytes = 192;

// Returns nats.c's last error on this thread, without its "(file.c:123): " prefix.
std::string GetLastErrorText(natsStatus status) {
  const char* const last_error = nats_GetLastError(nullptr);
  const std::string text = last_error == nullptr ? "" : last_error;
  const size_t prefix_end = text.find("): ");
  return prefix_end == std::string::npos ? natsStatus_GetText(status) : text.substr(prefix_end + 3);
}

absl::Status ConvertConnectStatus(natsStatus status) {
  switch (status) {
    case NATS_OK:
      return absl::OkStatus();
    case NATS_NO_SERVER:
      return absl::UnavailableError("no server is reachable at that address");
    case NATS_TIMEOUT:
    case NATS_IO_ERROR:
    case NATS_SYS_ERROR:
    case NATS_CONNECTION_CLOSED:
      return absl::UnavailableError(GetLastErrorText(status));
    case NATS_CONNECTION_AUTH_FAILED:
      return absl::FailedPreconditionError(
          GetLastErrorText(status) +
          "; check the user or token in --nats-url, or --nats-credentials");
    default:
      return absl::FailedPreconditionError(GetLastErrorText(status));
  }
}

// Owns a natsOptions, and keeps the first error of its setters.
class NatsOptionsBuilder {
 public:
  NatsOptionsBuilder() {
    // By default nats.c's locks spin, which takes CPU time from the thread that holds the lock.
    static const natsStatus library_status = nats_Open(/*lockSpinCount=*/0);
    status_ = library_status == NATS_OK ? natsOptions_Create(&options_) : library_status;
  }
  NatsOptionsBuilder(const NatsOptionsBuilder&) = delete;
  NatsOptionsBuilder& operator=(const NatsOptionsBuilder&) = delete;
  ~NatsOptionsBuilder() { natsOptions_Destroy(options_); }

  void Set(auto setter, auto... values) {
    if (status_ == NATS_OK) status_ = setter(options_, values...);
  }

  void SetSecurity(const Url& url, const ConnectionOptions& options) {
    if (!url.password.empty()) {
      Set(natsOptions_SetUserInfo, url.user.c_str(), url.password.c_str());
    } else if (!url.user.empty()) {
      Set(natsOptions_SetToken, url.user.c_str());
    }
    if (!options.credentials_file.empty()) {
      Set(natsOptions_SetUserCredentialsFromFiles, options.credentials_file.c_str(), nullptr);
    }
    if (url.tls || !options.tls_ca.empty() || !options.tls_cert.empty()) {
      Set(natsOptions_SetSecure, true);
      Set(natsOptions_SetExpectedHostname, url.host.c_str());
    }
    if (!options.tls_ca.empty()) Set(natsOptions_LoadCATrustedCertificates, options.tls_ca.c_str());
    if (!options.tls_cert.empty()) {
      Set(natsOptions_LoadCertificatesChain, options.tls_cert.c_str(), options.tls_key.c_str());
    }
  }

  absl::Status Connect(natsConnection*& connection) {
    if (status_ == NATS_OK) status_ = natsConnection_Connect(&connection, options_);
    return ConvertConnectStatus(status_);
  }

 private:
  natsOptions* options_ = nullptr;
  natsStatus status_ = NATS_OK;
};

void LogPermissionError(natsConnection* connection, natsSubscription*, natsStatus status, void*) {
  if (status != NATS_NOT_PERMITTED) return;
  static RateLimitedLog log(absl::Seconds(1));
  const char* text = "";
  natsConnection_GetLastError(connection, &text);
  log.Write(LogLevel::kError, "NATS dropped a message or a subscription: ", wire::Quote(text),
            "; let the gateway's NATS user publish and subscribe to all subjects");
}

}  // namespace

// The state that callbacks on nats.c's threads share with a ServerConnection.
class ServerConnection::CallbackState {
 public:
  explicit CallbackState(Options options) : options_(std::move(options)) {}

  const Options& options() const { return options_; }
  bool is_lame_duck() const { return is_lame_duck_; }
  // Counts the Dispatchers whose completion callback has not finished.
  CallbackCounter& dispatchers() { return dispatchers_; }

  // A connection callback may run after its ServerConnection is destroyed, so it finds its state in
  // a process-wide registry and not through its closure.
  void Register(natsConnection* connection) {
    Registry& registry = GetRegistry();
    const Lock lock(registry.mutex);
    registry.states[connection] = this;
  }
  static void Unregister(natsConnection* connection) {
    Registry& registry = GetRegistry();
    const Lock lock(registry.mutex);
    registry.states.erase(connection);
  }
  template <bool kIsLameDuck>
  static void HandleInterruption(natsConnection* connection, void*) {
    Registry& registry = GetRegistry();
    const Lock lock(registry.mutex);
    const auto found = registry.states.find(connection);
    if (found == registry.states.end()) return;
    if (kIsLameDuck) found->second->is_lame_duck_ = true;
    found->second->options_.on_interrupted();
  }

 private:
  struct Registry {
    Mutex mutex;
    std::map<natsConnection*, CallbackState*> states ABSL_GUARDED_BY(mutex);
  };
  static Registry& GetRegistry() {
    static auto* const registry = new Registry;
    return *registry;
  }

  const Options options_;
  std::atomic<bool> is_lame_duck_ = false;
  CallbackCounter dispatchers_;
};

// The closure of one subscription. Only the thread that delivers its messages uses it.
class ServerConnection::Dispatcher {
 public:
  Dispatcher(std::shared_ptr<CallbackState> state, std::shared_ptr<const SubscriptionSpec> spec)
      : state_(std::move(state)), spec_(std::move(spec)) {}

  static void HandleMessage(natsConnection*, natsSubscription* subscription, natsMsg* message,
                            void* closure) {
    auto& self = *static_cast<Dispatcher*>(closure);
    self.spec_->handler(InboundMessage(message));
    if (!self.state_->options().on_idle) return;
    --self.known_pending_count_;
    if (self.known_pending_count_ <= 0) self.PollStatistics(subscription);
  }

  // The subscription's last callback. It takes ownership of `closure`.
  static void HandleCompletion(void* closure) {
    std::unique_ptr<Dispatcher> self(static_cast<Dispatcher*>(closure));
    const std::shared_ptr<CallbackState> state = self->state_;
    if (state->options().on_idle) state->options().on_idle();
    self.reset();
    state->dispatchers().Decrement();
  }

 private:
  void PollStatistics(natsSubscription* subscription) {
    // The call fails, and changes neither count, only if HandleCompletion() is about to run.
    known_pending_count_ = 0;
    const int64_t previous_dropped_count = dropped_count_;
    natsSubscription_GetStats(subscription, &known_pending_count_, nullptr, nullptr, nullptr,
                              nullptr, &dropped_count_);
    const int64_t new_drop_count = dropped_count_ - previous_dropped_count;
    // The gap may be anywhere among the pending messages, so report it before and after them.
    if (new_drop_count > 0 || has_gap_in_pending_) ReportDrops(new_drop_count);
    has_gap_in_pending_ = new_drop_count > 0 && known_pending_count_ > 0;
    if (known_pending_count_ == 0) state_->options().on_idle();
  }

  void ReportDrops(int64_t drop_count) const {
    natsMsg* notice = nullptr;
    if (natsMsg_Create(&notice, spec_->subject.c_str(), nullptr, nullptr, 0) != NATS_OK) return;
    natsMsgHeader_Set(notice, "Status", absl::StrCat(kOverloadStatus).c_str());
    natsMsgHeader_Set(notice, "Description", absl::StrCat(drop_count).c_str());
    spec_->handler(InboundMessage(notice));
  }

  const std::shared_ptr<CallbackState> state_;
  const std::shared_ptr<const SubscriptionSpec> spec_;
  // A lower bound of the queued messages. nats.c is polled, under its lock, only when it reaches 0.
  int known_pending_count_ = 0;
  int64_t dropped_count_ = 0;
  bool has_gap_in_pending_ = false;
};

ServerConnection::ServerConnection(Url url, const Options& options)
    : url_(std::move(url)), callback_state_(std::make_shared<CallbackState>(options)) {}

absl::StatusOr<std::unique_ptr<ServerConnection>> ServerConnection::Connect(
    const Url& url, const ConnectionOptions& connection_options, const Options& options) {
  NatsOptionsBuilder builder;
  builder.Set(natsOptions_SetURL, ("nats://" + url.address).c_str());
  builder.Set(natsOptions_SetName, options.name.c_str());
  builder.Set(natsOptions_SetAllowReconnect, false);
  builder.Set(natsOptions_SetTimeout, kConnectTimeoutMs);
  builder.Set(natsOptions_SetWriteDeadline, kIoTimeoutMs);
  builder.Set(natsOptions_SetIOBufSize, kSocketBufferBytes);
  builder.Set(natsOptions_UseGlobalMessageDelivery, options.ordered);
  builder.Set(natsOptions_SetClosedCB, CallbackState::HandleInterruption<false>, nullptr);
  builder.Set(natsOptions_SetLameDuckModeCB, CallbackState::HandleInterruption<true>, nullptr);
  builder.Set(natsOptions_SetErrorHandler, LogPermissionError, nullptr);
  builder.SetSecurity(url, connection_options);

  std::unique_ptr<ServerConnection> server(new ServerConnection(url, options));
  SUBGATE_RETURN_IF_ERROR(builder.Connect(server->connection_));
  server->callback_state_->Register(server->connection_);
  SUBGATE_RETURN_IF_ERROR(CheckServerVersion(url.address, absl::Milliseconds(kConnectTimeoutMs)));
  server->max_payload_ = static_cast<size_t>(natsConnection_GetMaxPayload(server->connection_));
  return server;
}

ServerConnection::~ServerConnection() {
  if (connection_ == nullptr) return;
  CallbackState::Unregister(connection_);
  natsConnection_Close(connection_);
  callback_state_->dispatchers().WaitForZero();
  for (const auto& [id, subscription] : subscriptions_) {
    natsSubscription_Destroy(subscription.handle);
  }
  for (natsSubscription* const handle : closing_subscriptions_) natsSubscription_Destroy(handle);
  natsConnection_Destroy(connection_);
}

bool ServerConnection::is_lame_duck() const { return callback_state_->is_lame_duck(); }

std::vector<std::string> ServerConnection::GetDiscoveredServers() const {
  char** urls = nullptr;
  int url_count = 0;
  natsConnection_GetDiscoveredServers(connection_, &urls, &url_count);
  std::vector<std::string> addresses;
  for (char* const url : std::span(urls, static_cast<size_t>(url_count))) {
    addresses.emplace_back(std::string_view(url).substr(std::string_view("nats://").size()));
    std::free(url);
  }
  std::free(static_cast<void*>(urls));
  return addresses;
}

absl::Status ServerConnection::Write(const OutboundMessage& message) {
  if (const size_t payload_size = message.payload_size(); payload_size > max_payload_) {
    return CheckPayloadSize(payload_size, max_payload_);
  }
  if (subject_ != message.subject) subject_ = message.subject;
  const char* reply = nullptr;
  if (!message.reply.empty()) {
    reply_ = message.reply;
    reply = reply_.c_str();
  }
  const char* const data = message.data.data();
  const auto size = static_cast<int>(message.data.size());
  natsStatus status = NATS_OK;
  if (!message.headers.empty()) {
    natsMsg* native_message = nullptr;
    status = natsMsg_Create(&native_message, subject_.c_str(), reply, data, size);
    const InboundMessage owner(native_message);
    for (const auto& [name, value] : message.headers) {
      if (status != NATS_OK) break;
      header_name_ = name;
      header_value_ = value;
      status = natsMsgHeader_Add(native_message, header_name_.c_str(), header_value_.c_str());
    }
    if (status == NATS_OK) status = natsConnection_PublishMsg(connection_, native_message);
  } else if (reply != nullptr) {
    status = natsConnection_PublishRequest(connection_, subject_.c_str(), reply, data, size);
  } else {
    status = natsConnection_Publish(connection_, subject_.c_str(), data, size);
  }
  if (status == NATS_OK) return absl::OkStatus();
  return wire::Error(wire::Reason::kNatsUnavailable,
                     absl::StrCat("cannot write to NATS: ", GetLastErrorText(status), "; retry"));
}

absl::Status ServerConnection::Subscribe(uint64_t id,
                                         std::shared_ptr<const SubscriptionSpec> spec) {
  const char* const subject = spec->subject.c_str();
  const std::string& queue_group = spec->queue_group;
  const bool has_queue_group = !queue_group.empty();
  // Only client subscriptions may drop messages. CheckBacklog() bounds the internal ones.
  const bool may_drop = callback_state_->options().on_idle && !wire::IsHiddenFromWildcards(subject);
  auto dispatcher = std::make_unique<Dispatcher>(callback_state_, std::move(spec));
  natsSubscription* handle = nullptr;
  const natsStatus status =
      has_queue_group
          ? natsConnection_QueueSubscribe(&handle, connection_, subject, queue_group.c_str(),
                                          Dispatcher::HandleMessage, dispatcher.get())
          : natsConnection_Subscribe(&handle, connection_, subject, Dispatcher::HandleMessage,
                                     dispatcher.get());
  if (status != NATS_OK) {
    return wire::Error(
        wire::Reason::kNatsUnavailable,
        absl::StrCat("cannot subscribe on NATS: ", GetLastErrorText(status), "; retry"));
  }
  subscriptions_[id] = {.handle = handle, .has_queue_group = has_queue_group};
  natsSubscription_SetPendingLimits(handle, may_drop ? kMaxPendingMessages : -1,
                                    may_drop ? kMaxPendingBytes : -1);
  callback_state_->dispatchers().Increment();
  if (natsSubscription_SetOnCompleteCB(handle, Dispatcher::HandleCompletion, dispatcher.get()) ==
      NATS_OK) {
    std::ignore = dispatcher.release();
  } else {
    callback_state_->dispatchers().Decrement();
    orphaned_dispatchers_.push_back(std::move(dispatcher));
  }
  return absl::OkStatus();
}

void ServerConnection::Unsubscribe(uint64_t id) {
  const auto node = subscriptions_.extract(id);
  if (node.empty()) return;
  const ActiveSubscription& subscription = node.mapped();
  if (subscription.has_queue_group) {
    natsSubscription_Drain(subscription.handle);
  } else {
    natsSubscription_Unsubscribe(subscription.handle);
  }
  closing_subscriptions_.push_back(subscription.handle);
}

absl::Status ServerConnection::Flush() {
  const natsStatus status = natsConnection_FlushTimeout(connection_, kIoTimeoutMs);
  if (status == NATS_TIMEOUT) {
    return absl::UnavailableError(
        absl::StrCat("the server did not respond within ", kIoTimeoutMs, " ms"));
  }
  if (status != NATS_OK) {
    const char* text = "";
    natsConnection_GetLastError(connection_, &text);
    return absl::UnavailableError(*text == '\0' ? "the server closed the connection" : text);
  }
  std::erase_if(closing_subscriptions_, [](natsSubscription* handle) {
    if (natsSubscription_IsValid(handle)) return false;
    natsSubscription_Destroy(handle);
    return true;
  });
  return absl::OkStatus();
}

absl::Status ServerConnection::CheckBacklog() {
  natsStatistics* statistics = nullptr;
  uint64_t message_count = 0;
  uint64_t data_bytes = 0;
  if (natsStatistics_Create(&statistics) != NATS_OK) return absl::OkStatus();
  natsConnection_GetStats(connection_, statistics);
  natsStatistics_GetCounts(statistics, &message_count, &data_bytes, nullptr, nullptr, nullptr);
  natsStatistics_Destroy(statistics);
  // There may be very many subscriptions, so poll them only after enough data has arrived.
  const uint64_t received_bytes = data_bytes + message_count * kMessageOverheadBytes;
  if (received_bytes - received_bytes_at_last_check_ < kMaxBacklogBytes / 4) {
    return absl::OkStatus();
  }
  received_bytes_at_last_check_ = received_bytes;

  uint64_t backlog_bytes = 0;
  for (const auto& [id, subscription] : subscriptions_) {
    int pending_count = 0;
    int pending_bytes = 0;
    natsSubscription_GetPending(subscription.handle, &pending_count, &pending_bytes);
    backlog_bytes += static_cast<uint64_t>(pending_bytes) +
                     static_cast<uint64_t>(pending_count) * kMessageOverheadBytes;
  }
  if (backlog_bytes <= kMaxBacklogBytes) return absl::OkStatus();
  return absl::UnavailableError(absl::StrCat("this gateway has ", backlog_bytes >> 20,
                                             " MiB of unprocessed messages and needs more CPU"));
}

}  // namespace subgate::nats
