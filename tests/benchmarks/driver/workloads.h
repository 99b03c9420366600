// The workloads, each written once for all systems. Each fails unless every message arrives intact.
#pragma once

#include <algorithm>
#include <functional>
#include <memory>

#include "tests/benchmarks/driver/connection.h"
#include "tests/benchmarks/driver/measure.h"

namespace subgate::bench {

// The flags in main.cc describe these fields.
struct Options {
  std::function<std::unique_ptr<Connection>()> connect;
  std::function<std::unique_ptr<Connection>()> connect_subscriber;
  int server_pid = 0;
  double seconds = 1;
  size_t size = 128;
  size_t publishers = 1;
  size_t subscribers = 1;
  size_t subjects = 1;
  bool queue = false;
  bool unordered = false;
  double churn = 0;
  size_t window = 0;
  double rate = 1000;
  size_t in_flight = 1;
  bool ids = false;
  size_t depth = 0;
  bool partition = false;
  bool durable = false;
  size_t idle_subscriptions = 0;
  double min_warm_up_seconds = 0;

  // An unmeasured run of this length comes first.
  Seconds warm_up() const { return Seconds(std::max(seconds / 8, min_warm_up_seconds)); }
};

// Publishes as fast as the system accepts messages, and times the run to the last delivery.
Metrics MeasureThroughput(const Options& options);
// Publishes at a fixed rate, and times each message from the publish call to its handler.
Metrics MeasureLatency(const Options& options);
// Measures the server's memory when idle, and its growth for each subscriber that has received one
// message.
Metrics MeasureMemory(const Options& options);
// Subscribes to one new subject after another, and times how long after each confirmation
// publishes still miss it.
Metrics MeasureSubscribeDelay(const Options& options);
// Keeps requests to an echoing responder in flight.
Metrics MeasureRequests(const Options& options);
// Keeps publishes to a durable subscription in flight, with no consumer.
Metrics MeasureStore(const Options& options);
// Stores a backlog, then times its consumption until the server has processed the last ack.
Metrics MeasureConsume(const Options& options);

}  // namespace subgate::bench
