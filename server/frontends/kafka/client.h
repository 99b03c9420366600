// One librdkafka producer or consumer, configured with a bridge's addresses and credentials.
#pragma once

#include <librdkafka/rdkafka.h>

#include <functional>
#include <future>
#include <map>
#include <memory>
#include <span>
#include <string>
#include <thread>
#include <utility>

#include "server/frontends/bridge/worker.h"
#include "server/frontends/kafka/statistics.h"

namespace subgate::bridges::kafka {

template <auto destroy>
struct Deleter {
  void operator()(auto* object) const { destroy(object); }
};
template <typename Type, auto destroy>
using UniqueHandle = std::unique_ptr<Type, Deleter<destroy>>;
using QueueHandle = UniqueHandle<rd_kafka_queue_t, rd_kafka_queue_destroy>;
using TopicHandle = UniqueHandle<rd_kafka_topic_t, rd_kafka_topic_destroy>;

// Returns UNAVAILABLE with the message "`context`: " and the description of `error`.
absl::Status MakeKafkaError(const std::string& context, rd_kafka_resp_err_t error);

// Use it only on the worker's thread, and destroy its queues and topics before it.
//
// librdkafka's synchronous calls can block indefinitely: in version 2.0, rd_kafka_destroy() does
// after a topic was deleted. They therefore run on detached threads, which the worker can abandon.
class Client {
 public:
  using Properties = std::map<std::string, std::string>;
  using PartitionSpan = std::span<rd_kafka_topic_partition_t>;

  struct Config {
    std::string topic;
    // The bridge's `properties` override these.
    Properties properties;
    // Makes the client a producer. Called from Poll().
    std::function<void(const rd_kafka_message_t&)> on_delivery = nullptr;
    // Required for a consumer. Called from rd_kafka_consumer_poll(), before the assignment changes.
    // `on_assign` may set the start offsets.
    std::function<void(PartitionSpan)> on_assign = nullptr;
    std::function<void(PartitionSpan)> on_revoke = nullptr;
  };

  static absl::StatusOr<std::unique_ptr<Client>> Open(Worker& worker, Config config);
  // Leaves the consumer group and closes the client, but waits at most a few seconds.
  ~Client();

  rd_kafka_t* get() const { return raw_client_; }

  // Runs librdkafka's callbacks. librdkafka reconnects by itself, so an error means that the client
  // must be replaced.
  absl::Status Poll();

  // Returns `call(get())`, which is a Status or StatusOr, or an error if the call is abandoned.
  // `call` may outlive the caller, so it must capture by value.
  template <typename Call, typename Result = std::invoke_result_t<Call, rd_kafka_t*>>
  Result RunBlocking(Call call) {
    std::packaged_task<Result(rd_kafka_t*)> task(std::move(call));
    std::future<Result> result = task.get_future();
    std::thread([handle = handle_, task = std::move(task), raw_client = raw_client_] mutable {
      task(raw_client);
    }).detach();
    if (worker_.WaitForFuture(result, kBlockingCallTimeout)) return result.get();
    return absl::DeadlineExceededError("a librdkafka call did not return in time");
  }

  // Updated every 500 ms.
  const Statistics& statistics() const { return statistics_; }
  // Returns true at most once per update of statistics(), if it shows a pending rebalance.
  bool ConsumeRebalanceHint() { return std::exchange(statistics_.rebalance_pending, false); }
  // Fails if no broker has been connected for longer than a normal reconnect takes.
  absl::Status CheckConnectivity() const;
  const std::string& last_error() const { return last_error_; }

 private:
  class Handle;
  static constexpr absl::Duration kBlockingCallTimeout = absl::Seconds(15);

  Client(Worker& worker, Config config);
  void SetCallbacks(rd_kafka_conf_t* conf);
  void WakeWorkerOnEvents(const QueueHandle& queue);
  void HandleError(rd_kafka_resp_err_t error, const char* text);
  void HandleStatistics(std::string_view json);

  Worker& worker_;
  const Config config_;
  std::shared_ptr<Handle> handle_;  // Shared with the detached threads.
  rd_kafka_t* raw_client_ = nullptr;
  QueueHandle main_queue_;
  QueueHandle consumer_queue_;
  Statistics statistics_;
  absl::Time last_connected_time_;  // Initially the time of construction.
  std::string last_error_;
  absl::Status fatal_error_;
};

}  // namespace subgate::bridges::kafka
