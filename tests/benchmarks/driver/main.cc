// Runs one workload against one running server, and prints its metrics as a JSON object.
#include <iostream>
#include <map>
#include <string>

#include "absl/flags/flag.h"
#include "absl/flags/parse.h"
#include "absl/flags/usage.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "tests/benchmarks/driver/message_counter.h"
#include "tests/benchmarks/driver/workloads.h"

ABSL_FLAG(std::string, workload, "throughput",
          "throughput, latency, memory, window, requests, store or consume");
ABSL_FLAG(std::string, client, "library",
          "library, stream-stubs, unary-stubs, nats, nats.c, redis, hiredis or librdkafka");
ABSL_FLAG(int, port, 0, "The server's port on 127.0.0.1");
ABSL_FLAG(int, subscriber_port, 0, "Another server's port, for subscribers");
ABSL_FLAG(std::string, ca_file, "", "Use TLS, and trust this certificate");
ABSL_FLAG(std::string, token_file, "", "Send this bearer token");
ABSL_FLAG(bool, busy_poll, false, "nats, redis: read on one thread that polls before it sleeps");
ABSL_FLAG(int, server_pid, 0, "The process whose CPU time and memory to report");
ABSL_FLAG(double, seconds, 1, "How long to send for");
ABSL_FLAG(double, warm_up, 0, "Seconds of unmeasured sending first, if more than an eighth");
ABSL_FLAG(std::string, subscriber_client, "", "Another client, for subscribers");
ABSL_FLAG(size_t, size, 128, "Bytes in a payload. throughput: 0 for a mix from none to 1 MB");
ABSL_FLAG(size_t, publishers, 1, "throughput, store: publishers, each with a connection");
ABSL_FLAG(size_t, subscribers, 1,
          "throughput, memory: subscribers, each with a connection. requests: 0 for no responder");
ABSL_FLAG(size_t, subjects, 1, "throughput: rotate over this many, under ten wildcard patterns");
ABSL_FLAG(bool, queue, false, "throughput: the subscribers form a queue group");
ABSL_FLAG(bool, unordered, false, "throughput: the client promises no order");
ABSL_FLAG(double, churn, 0, "throughput: other subscriptions to create and remove per second");
ABSL_FLAG(size_t, window, 0, "throughput: undelivered messages at which publishers wait, or 0");
ABSL_FLAG(double, rate, 1000, "latency: messages per second");
ABSL_FLAG(size_t, in_flight, 1, "requests, store, consume: outstanding requests or publishes");
ABSL_FLAG(bool, ids, false, "store: give each message an id for de-duplication");
ABSL_FLAG(std::string, unix_socket, "", "library: connect to this path, not the port");
ABSL_FLAG(size_t, channels, 1, "unary-stubs: connections for publishes, with a call on each");
ABSL_FLAG(size_t, headers, 0, "throughput: headers on each message");
ABSL_FLAG(size_t, depth, 0, "throughput: more tokens at the start of each subject");
ABSL_FLAG(bool, partition, false, "throughput: ten subscribers have one of the patterns each");
ABSL_FLAG(bool, durable, false, "throughput: a durable consumer gets each message too");
ABSL_FLAG(size_t, idle_subscriptions, 0, "throughput: others that match nothing, 1,000 per client");
ABSL_FLAG(bool, refuse_first, false, "consume: nack each message once");

namespace subgate::bench {
namespace {

template <typename Function>
Function* FindByName(const std::string& name, const std::map<std::string, Function*>& choices) {
  const auto found = choices.find(name);
  if (found == choices.end()) Fail("there is no workload or client " + name + "; see --helpfull");
  return found->second;
}

auto FindConnectFunction(const std::string& name) {
  return FindByName<decltype(ConnectNats)>(name, {{"library", ConnectLibrary},
                                                  {"stream-stubs", ConnectStreamStubs},
                                                  {"unary-stubs", ConnectUnaryStubs},
                                                  {"nats", ConnectNats},
                                                  {"nats.c", ConnectNatsC},
                                                  {"redis", ConnectRedis},
                                                  {"hiredis", ConnectHiredis},
                                                  {"librdkafka", ConnectKafka}});
}

Metrics RunWorkload() {
  const auto connect = FindConnectFunction(absl::GetFlag(FLAGS_client));
  const std::string subscriber_client = absl::GetFlag(FLAGS_subscriber_client);
  const auto connect_subscriber =
      subscriber_client.empty() ? connect : FindConnectFunction(subscriber_client);
  const auto workload = FindByName<decltype(MeasureThroughput)>(absl::GetFlag(FLAGS_workload),
                                                                {{"throughput", MeasureThroughput},
                                                                 {"latency", MeasureLatency},
                                                                 {"memory", MeasureMemory},
                                                                 {"window", MeasureSubscribeDelay},
                                                                 {"requests", MeasureRequests},
                                                                 {"store", MeasureStore},
                                                                 {"consume", MeasureConsume}});
  Endpoint endpoint = {.port = absl::GetFlag(FLAGS_port),
                       .ca_file = absl::GetFlag(FLAGS_ca_file),
                       .token_file = absl::GetFlag(FLAGS_token_file),
                       .busy_poll = absl::GetFlag(FLAGS_busy_poll),
                       .unix_socket = absl::GetFlag(FLAGS_unix_socket),
                       .channels = absl::GetFlag(FLAGS_channels),
                       .nack_first = absl::GetFlag(FLAGS_refuse_first)};
  for (size_t i = 0; i < absl::GetFlag(FLAGS_headers); ++i) {
    endpoint.headers.emplace_back(absl::StrCat("X-Header-", i), absl::StrCat("the value of ", i));
  }
  Endpoint subscriber_endpoint = endpoint;
  if (const int port = absl::GetFlag(FLAGS_subscriber_port); port != 0)
    subscriber_endpoint.port = port;
  const Options options = {
      .connect = [&] { return connect(endpoint); },
      .connect_subscriber = [&] { return connect_subscriber(subscriber_endpoint); },
      .server_pid = absl::GetFlag(FLAGS_server_pid),
      .seconds = absl::GetFlag(FLAGS_seconds),
      .size = absl::GetFlag(FLAGS_size),
      .publishers = absl::GetFlag(FLAGS_publishers),
      .subscribers = absl::GetFlag(FLAGS_subscribers),
      .subjects = absl::GetFlag(FLAGS_subjects),
      .queue = absl::GetFlag(FLAGS_queue),
      .unordered = absl::GetFlag(FLAGS_unordered),
      .churn = absl::GetFlag(FLAGS_churn),
      .window = absl::GetFlag(FLAGS_window),
      .rate = absl::GetFlag(FLAGS_rate),
      .in_flight = absl::GetFlag(FLAGS_in_flight),
      .ids = absl::GetFlag(FLAGS_ids),
      .depth = absl::GetFlag(FLAGS_depth),
      .partition = absl::GetFlag(FLAGS_partition),
      .durable = absl::GetFlag(FLAGS_durable),
      .idle_subscriptions = absl::GetFlag(FLAGS_idle_subscriptions),
      .min_warm_up_seconds = absl::GetFlag(FLAGS_warm_up),
  };
  if (options.server_pid == 0) Fail("--server_pid is required");
  if (options.size != kMixedSize && options.size < kMinPayloadSize) {
    Fail(absl::StrCat("--size must be at least ", kMinPayloadSize));
  }
  if (options.publishers > kMaxPublishers) {
    Fail(absl::StrCat("--publishers must be at most ", kMaxPublishers));
  }
  return workload(options);
}

}  // namespace
}  // namespace subgate::bench

int main(int argc, char** argv) {
  absl::SetProgramUsageMessage("Measures one workload. Run it through scripts/bench.");
  absl::ParseCommandLine(argc, argv);
  const auto append_member = [](std::string* out, const auto& metric) {
    absl::StrAppend(out, "\"", metric.first, "\": ", metric.second);
  };
  std::cout << "{" + absl::StrJoin(subgate::bench::RunWorkload(), ", ", append_member) + "}\n";
}
