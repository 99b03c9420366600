#include "server/frontends/kafka/client.h"

#include <syslog.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <chrono>
#include <tuple>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "server/frontends/kafka/workers.h"
#include "server/util/log.h"
#include "server/util/status_macros.h"
#include "wire/text.h"

namespace subgate::bridges::kafka {
namespace {

using ConfHandle = UniqueHandle<rd_kafka_conf_t, rd_kafka_conf_destroy>;

constexpr absl::Duration kConnectTimeout = absl::Seconds(10);
// Brokers close idle connections, and librdkafka takes up to a second to reconnect.
constexpr absl::Duration kReconnectTimeout = absl::Seconds(2);
// A client that stays disconnected is replaced, which rereads the password and the certificates.
constexpr absl::Duration kReopenTimeout = absl::Minutes(1);
constexpr std::chrono::seconds kLeaveGroupTimeout{1};
constexpr absl::Duration kCloseTimeout = absl::Seconds(3);

// The properties, with their aliases, that the delivery guarantees and health checks depend on.
constexpr std::array kReservedProperties = {"acks",
                                            "auto.commit.enable",
                                            "auto.offset.reset",
                                            "bootstrap.servers",
                                            "delivery.report.only.error",
                                            "delivery.timeout.ms",
                                            "enable.auto.commit",
                                            "enable.auto.offset.store",
                                            "enable.idempotence",
                                            "enable.partition.eof",
                                            "group.id",
                                            "message.timeout.ms",
                                            "metadata.broker.list",
                                            "queue.buffering.max.kbytes",
                                            "queue.buffering.max.messages",
                                            "request.required.acks",
                                            "statistics.interval.ms",
                                            "transactional.id"};

absl::Status SetProperty(rd_kafka_conf_t* conf, const std::string& name, const std::string& value) {
  char error[512];
  if (rd_kafka_conf_set(conf, name.c_str(), value.c_str(), error, sizeof error) ==
      RD_KAFKA_CONF_OK) {
    return absl::OkStatus();
  }
  return absl::InvalidArgumentError(absl::StrCat("librdkafka: ", error));
}

absl::Status SetUserProperties(rd_kafka_conf_t* conf, const Options& options) {
  for (const std::string& property : options.properties) {
    const std::pair<std::string, std::string> pair =
        absl::StrSplit(property, absl::MaxSplits('=', 1));
    if (pair.first == property) {
      return absl::InvalidArgumentError("each of properties must be NAME=VALUE");
    }
    // librdkafka also accepts topic properties with this prefix.
    if (std::ranges::contains(kReservedProperties, absl::StripPrefix(pair.first, "topic."))) {
      return absl::InvalidArgumentError(
          absl::StrCat("the bridge sets ", wire::Quote(pair.first), " itself; remove it"));
    }
    SUBGATE_RETURN_IF_ERROR(SetProperty(conf, pair.first, pair.second));
  }
  return absl::OkStatus();
}

Client::Properties BuildCommonProperties(const Options& options, const std::string& password) {
  const bool tls = options.tls || !options.tls_ca.empty() || !options.tls_cert.empty();
  const bool sasl = !options.username.empty();
  const std::string mechanism = options.sasl_mechanism.empty() ? "PLAIN" : options.sasl_mechanism;
  Client::Properties properties = {
      {"bootstrap.servers", options.kafka},
      {"client.id", "subgate"},
      {"security.protocol", absl::StrCat(sasl ? "sasl_" : "", tls ? "ssl" : "plaintext")},
      {"sasl.mechanism", sasl ? absl::AsciiStrToUpper(mechanism) : ""},
      {"sasl.username", options.username},
      {"sasl.password", password},
      {"ssl.ca.location", options.tls_ca},
      {"ssl.certificate.location", options.tls_cert},
      {"ssl.key.location", options.tls_key},
      {"socket.keepalive.enable", "true"},
      {"socket.nagle.disable", "true"},
      {"reconnect.backoff.max.ms", "3000"},
      {"statistics.interval.ms", "500"}};
  std::erase_if(properties, [](const auto& property) { return property.second.empty(); });
  return properties;
}

void ApplyRebalance(rd_kafka_t* consumer, bool is_assign,
                    const rd_kafka_topic_partition_list_t* partitions) {
  const char* const protocol = rd_kafka_rebalance_protocol(consumer);
  if (protocol == nullptr || std::string_view(protocol) != "COOPERATIVE") {
    rd_kafka_assign(consumer, is_assign ? partitions : nullptr);
  } else if (is_assign) {
    rd_kafka_error_destroy(rd_kafka_incremental_assign(consumer, partitions));
  } else {
    rd_kafka_error_destroy(rd_kafka_incremental_unassign(consumer, partitions));
  }
}

// rd_kafka_consumer_close() would wait for the session timeout if the coordinator is unreachable.
void LeaveGroup(rd_kafka_t* consumer) {
  const QueueHandle queue(rd_kafka_queue_new(consumer));
  rd_kafka_error_destroy(rd_kafka_consumer_close_queue(consumer, queue.get()));
  const auto deadline = std::chrono::steady_clock::now() + kLeaveGroupTimeout;
  while (rd_kafka_consumer_closed(consumer) == 0 && std::chrono::steady_clock::now() < deadline) {
    // The queue may contain prefetched records, on which rd_kafka_queue_poll_callback() aborts.
    rd_kafka_message_t* const record = rd_kafka_consume_queue(queue.get(), 5);
    if (record != nullptr) rd_kafka_message_destroy(record);
  }
}

}  // namespace

// Owns the rd_kafka_t, and is the opaque pointer of its callbacks. The destructor may block
// indefinitely, so the last reference is always released on a detached thread.
class Client::Handle {
 public:
  explicit Handle(Client& owner) : owner_(&owner) {}
  ~Handle() {
    if (leave_group_) LeaveGroup(raw_client_);
    if (raw_client_ != nullptr) {
      rd_kafka_destroy_flags(raw_client_, RD_KAFKA_DESTROY_F_NO_CONSUMER_CLOSE);
    }
    closed_.set_value();
  }

  // Returns null after Detach().
  static Client* GetOwner(void* opaque) { return static_cast<Handle*>(opaque)->owner_; }

  // Stops the callbacks to the owner, and takes over `raw_client`. The future is ready once that is
  // destroyed.
  std::future<void> Detach(rd_kafka_t* raw_client, bool leave_group) {
    owner_ = nullptr;
    raw_client_ = raw_client;
    leave_group_ = leave_group;
    return closed_.get_future();
  }

 private:
  std::atomic<Client*> owner_;
  rd_kafka_t* raw_client_ = nullptr;
  bool leave_group_ = false;
  std::promise<void> closed_;
};

absl::Status CheckProperties(const Options& options) {
  return SetUserProperties(ConfHandle(rd_kafka_conf_new()).get(), options);
}

absl::Status MakeKafkaError(const std::string& context, rd_kafka_resp_err_t error) {
  return absl::UnavailableError(absl::StrCat(context, ": ", rd_kafka_err2str(error)));
}

Client::Client(Worker& worker, Config config)
    : worker_(worker),
      config_(std::move(config)),
      handle_(std::make_shared<Handle>(*this)),
      last_connected_time_(worker.Now()) {}

absl::StatusOr<std::unique_ptr<Client>> Client::Open(Worker& worker, Config config) {
  const Options& options = worker.bridge().options();
  const absl::StatusOr<std::string> password = worker.bridge().context().read_password(options);
  SUBGATE_RETURN_IF_ERROR(password.status());
  ConfHandle conf(rd_kafka_conf_new());
  for (const Properties& layer : {BuildCommonProperties(options, *password), config.properties}) {
    for (const auto& [name, value] : layer) {
      SUBGATE_RETURN_IF_ERROR(SetProperty(conf.get(), name, value));
    }
  }
  SUBGATE_RETURN_IF_ERROR(SetUserProperties(conf.get(), options));

  const rd_kafka_type_t type = config.on_delivery ? RD_KAFKA_PRODUCER : RD_KAFKA_CONSUMER;
  std::unique_ptr<Client> client(new Client(worker, std::move(config)));
  client->SetCallbacks(conf.get());
  char error[512];
  client->raw_client_ = rd_kafka_new(type, conf.get(), error, sizeof error);
  if (client->raw_client_ == nullptr) {
    return absl::InvalidArgumentError(absl::StrCat("librdkafka: ", error));
  }
  std::ignore = conf.release();  // rd_kafka_new() took ownership.
  client->main_queue_.reset(rd_kafka_queue_get_main(client->get()));
  client->WakeWorkerOnEvents(client->main_queue_);
  if (type == RD_KAFKA_CONSUMER) {
    client->consumer_queue_.reset(rd_kafka_queue_get_consumer(client->get()));
    client->WakeWorkerOnEvents(client->consumer_queue_);
  }
  return client;
}

void Client::SetCallbacks(rd_kafka_conf_t* conf) {
  rd_kafka_conf_set_opaque(conf, handle_.get());
  rd_kafka_conf_set_log_cb(
      conf, [](const rd_kafka_t* raw_client, int level, const char* facility, const char* text) {
        // An abandoned client may outlive the process's logger.
        void* const opaque = raw_client == nullptr ? nullptr : rd_kafka_opaque(raw_client);
        if (opaque == nullptr || Handle::GetOwner(opaque) == nullptr) return;
        // Every important event also reaches the error callback, except an offset reset.
        const bool is_reset = level <= LOG_WARNING && std::string_view(facility) == "OFFSET";
        Log(is_reset ? LogLevel::kWarning : LogLevel::kDebug, "librdkafka: ", text);
      });
  rd_kafka_conf_set_error_cb(conf, [](rd_kafka_t*, int error, const char* text, void* opaque) {
    if (Client* const self = Handle::GetOwner(opaque)) {
      self->HandleError(static_cast<rd_kafka_resp_err_t>(error), text);
    }
  });
  rd_kafka_conf_set_stats_cb(conf, [](rd_kafka_t*, char* json, size_t size, void* opaque) {
    if (Client* const self = Handle::GetOwner(opaque)) self->HandleStatistics({json, size});
    return 0;
  });
  if (config_.on_delivery) {
    rd_kafka_conf_set_dr_msg_cb(conf,
                                [](rd_kafka_t*, const rd_kafka_message_t* record, void* opaque) {
                                  if (const Client* const self = Handle::GetOwner(opaque)) {
                                    self->config_.on_delivery(*record);
                                  }
                                });
    return;
  }
  rd_kafka_conf_set_rebalance_cb(conf, [](rd_kafka_t* consumer, rd_kafka_resp_err_t event,
                                          rd_kafka_topic_partition_list_t* list, void* opaque) {
    const bool is_assign = event == RD_KAFKA_RESP_ERR__ASSIGN_PARTITIONS;
    if (const Client* const self = Handle::GetOwner(opaque)) {
      const auto& callback = is_assign ? self->config_.on_assign : self->config_.on_revoke;
      callback({list->elems, static_cast<size_t>(list->cnt)});
    }
    ApplyRebalance(consumer, is_assign, list);
  });
}

void Client::WakeWorkerOnEvents(const QueueHandle& queue) {
  const auto wake = [](rd_kafka_t*, void* worker) { static_cast<Worker*>(worker)->waker()(); };
  rd_kafka_queue_cb_event_enable(queue.get(), wake, &worker_);
}

Client::~Client() {
  const bool leave_group = consumer_queue_ != nullptr && statistics_.connected;
  for (QueueHandle* queue : {&main_queue_, &consumer_queue_}) {
    if (*queue != nullptr) rd_kafka_queue_cb_event_enable(queue->get(), nullptr, nullptr);
    queue->reset();
  }
  const std::future<void> closed = handle_->Detach(raw_client_, leave_group);
  std::thread([handle = std::move(handle_)] mutable { handle.reset(); }).detach();
  if (!worker_.WaitForFuture(closed, kCloseTimeout)) {
    Log(LogLevel::kWarning, worker_.bridge().log_prefix(), " stopped waiting for its client of ",
        wire::Quote(config_.topic), " to close");
  }
}

absl::Status Client::Poll() {
  rd_kafka_poll(raw_client_, 0);
  if (!statistics_.connected && worker_.Now() > last_connected_time_ + kReopenTimeout) {
    return CheckConnectivity();
  }
  return fatal_error_;
}

absl::Status Client::CheckConnectivity() const {
  const absl::Duration timeout = last_error_.empty() ? kConnectTimeout : kReconnectTimeout;
  if (statistics_.connected || worker_.Now() < last_connected_time_ + timeout) {
    return absl::OkStatus();
  }
  return absl::UnavailableError(last_error_.empty() ? "no Kafka broker responds" : last_error_);
}

void Client::HandleError(rd_kafka_resp_err_t error, const char* text) {
  // Keep the preceding error, which names the cause.
  if (error == RD_KAFKA_RESP_ERR__ALL_BROKERS_DOWN && !last_error_.empty()) return;
  last_error_ = text;
  constexpr int kVersionWithScramFix = 0x020601ff;
  if (error == RD_KAFKA_RESP_ERR__AUTHENTICATION && absl::StrContains(last_error_, "SCRAM") &&
      rd_kafka_version() < kVersionWithScramFix) {
    absl::StrAppend(&last_error_, "; Kafka 4 rejects even a correct password from librdkafka ",
                    rd_kafka_version_str(), ": use PLAIN, a certificate or librdkafka 2.6.1");
  }
  if (error == RD_KAFKA_RESP_ERR__FATAL || error == RD_KAFKA_RESP_ERR__AUTHENTICATION) {
    fatal_error_.Update(absl::UnavailableError(last_error_));
  }
}

void Client::HandleStatistics(std::string_view json) {
  std::optional<Statistics> statistics = Statistics::Parse(json, config_.topic);
  if (!statistics) return;
  if (statistics->connected) {
    last_connected_time_ = worker_.Now();
    if (!statistics_.connected) last_error_.clear();
  }
  statistics_ = *std::move(statistics);
}

}  // namespace subgate::bridges::kafka
