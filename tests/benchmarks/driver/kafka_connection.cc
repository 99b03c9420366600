// Kafka through librdkafka. A subject is a topic of one partition, which the broker creates.
#include <librdkafka/rdkafka.h>

#include <atomic>
#include <map>
#include <thread>

#include "tests/benchmarks/driver/connection.h"

namespace subgate::bench {
namespace {

class KafkaConnection final : public Connection {
 public:
  explicit KafkaConnection(int port) : address_("127.0.0.1:" + std::to_string(port)) {}

  ~KafkaConnection() override {
    stopping_ = true;
    if (reader_.joinable()) reader_.join();
    if (topic_ != nullptr) rd_kafka_topic_destroy(topic_);
    if (client_ != nullptr) rd_kafka_destroy(client_);
  }

  // Requests no delivery reports: the subscriber's count shows that all arrived.
  void Publish(std::string_view subject, std::string_view data) override {
    if (client_ == nullptr) {
      Open(RD_KAFKA_PRODUCER, {{"enable.idempotence", "true"}});
      topic_ = rd_kafka_topic_new(client_, std::string(subject).c_str(), nullptr);
    }
    if (rd_kafka_produce(topic_, RD_KAFKA_PARTITION_UA, RD_KAFKA_MSG_F_COPY | RD_KAFKA_MSG_F_BLOCK,
                         const_cast<char*>(data.data()), data.size(), nullptr, 0, nullptr) != 0) {
      Fail(rd_kafka_err2str(rd_kafka_last_error()));
    }
  }

  // Reads from the topic's start, so it needs no confirmation.
  void Subscribe(std::span<const std::string> patterns, std::string_view,
                 const Handler& handler) override {
    Open(RD_KAFKA_CONSUMER, {{"group.id", "driver"}, {"auto.offset.reset", "earliest"}});
    rd_kafka_topic_partition_list_t* const topics = rd_kafka_topic_partition_list_new(1);
    rd_kafka_topic_partition_list_add(topics, patterns.front().c_str(), RD_KAFKA_PARTITION_UA);
    if (const auto error = rd_kafka_subscribe(client_, topics)) Fail(rd_kafka_err2str(error));
    rd_kafka_topic_partition_list_destroy(topics);
    reader_ = std::thread([this, &handler] {
      while (!stopping_) {
        rd_kafka_message_t* const record = rd_kafka_consumer_poll(client_, 50);
        if (record == nullptr) continue;
        if (record->err == 0) handler({static_cast<char*>(record->payload), record->len});
        rd_kafka_message_destroy(record);
      }
    });
  }

 private:
  void Open(rd_kafka_type_t type, std::map<std::string, std::string> properties) {
    properties.insert({{"bootstrap.servers", address_},
                       {"allow.auto.create.topics", "true"},
                       {"socket.nagle.disable", "true"}});
    char error[512];
    rd_kafka_conf_t* const conf = rd_kafka_conf_new();
    for (const auto& [name, value] : properties) {
      if (rd_kafka_conf_set(conf, name.c_str(), value.c_str(), error, sizeof error) != 0)
        Fail(error);
    }
    client_ = rd_kafka_new(type, conf, error, sizeof error);
    if (client_ == nullptr) Fail(error);
  }

  const std::string address_;
  rd_kafka_t* client_ = nullptr;
  rd_kafka_topic_t* topic_ = nullptr;
  std::atomic<bool> stopping_ = false;
  std::thread reader_;
};

}  // namespace

std::unique_ptr<Connection> ConnectKafka(const Endpoint& endpoint) {
  return std::make_unique<KafkaConnection>(endpoint.port);
}

}  // namespace subgate::bench
