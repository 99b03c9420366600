// The workloads that keep a fixed number of operations in flight.
#include <charconv>
#include <deque>
#include <thread>
#include <vector>

#include "absl/strings/str_cat.h"
#include "tests/benchmarks/driver/message_counter.h"
#include "tests/benchmarks/driver/workloads.h"

namespace subgate::bench {
namespace {

constexpr char kSubject[] = "bench";

// Starts each operation from the completion of an earlier one, on the client's thread, so that the
// driver adds no thread switch to any system's time.
class ClosedLoop {
 public:
  ClosedLoop(size_t in_flight, std::function<void()> start)
      : in_flight_(in_flight), start_(std::move(start)) {}

  void Start(Connection& connection) {
    initial_count_ = completed_;
    stopping_ = false;
    // The first completion starts the others: only one thread at a time calls `start_`.
    started_ = initial_count_ + 1;
    start_();
    connection.Flush();
  }

  void Stop() { stopping_ = true; }

  // Returns how many operations ran since Start(), once all are complete.
  uint64_t Drain() {
    uint64_t completed = 0;
    do {
      completed = WaitForCount([this] { return completed_.load(); }, started_);
    } while (completed < started_);
    return completed - initial_count_;
  }

  void Complete() {
    const uint64_t completed = completed_.load(std::memory_order_relaxed) + 1;
    uint64_t started = started_.load(std::memory_order_relaxed);
    if (completed > started) Fail("received more responses than requests were sent");
    while (started - completed < in_flight_ && !stopping_) {
      ++started;
      started_.store(started, std::memory_order_relaxed);
      start_();
    }
    completed_.store(completed, std::memory_order_release);
  }

 private:
  const size_t in_flight_;
  const std::function<void()> start_;
  uint64_t initial_count_ = 0;
  std::atomic<bool> stopping_ = false;
  std::atomic<uint64_t> started_ = 0;
  std::atomic<uint64_t> completed_ = 0;
};

// Stores messages over one connection.
class Producer {
 public:
  Producer(const Options& options, size_t index)
      : ids_(options.ids),
        generator_(index, options.size),
        loop_(options.in_flight / options.publishers, [this] { StoreNext(); }),
        connection_(options.connect()) {
    connection_->SetStoredHandler(on_stored_);
  }

  ClosedLoop& loop() { return loop_; }
  void Start() { loop_.Start(*connection_); }

 private:
  void StoreNext() {
    const std::string_view data = generator_.Next();
    std::array<char, 20> id = {};
    const char* end = id.data();
    if (ids_) end = std::to_chars(id.data(), id.data() + id.size(), ReadWord(data, 0)).ptr;
    connection_->PublishStored(kSubject, data, {id.data(), end});
  }

  const bool ids_;
  PayloadGenerator generator_;
  ClosedLoop loop_;
  const Handler on_stored_ = [this](std::string_view) { loop_.Complete(); };
  const std::unique_ptr<Connection> connection_;
};

// A durable subscription and its producers.
class DurableFixture {
 public:
  explicit DurableFixture(const Options& options) : admin_(options.connect()) {
    admin_->CreateDurable(kSubject);
    for (size_t i = 0; i < options.publishers; ++i) producers_.emplace_back(options, i);
  }

  // Returns how many messages it added, once all are confirmed.
  uint64_t Fill(Seconds duration) {
    for (Producer& producer : producers_) producer.Start();
    std::this_thread::sleep_for(duration);
    for (Producer& producer : producers_) producer.loop().Stop();
    uint64_t count = 0;
    for (Producer& producer : producers_) count += producer.loop().Drain();
    stored_ += count;
    return count;
  }

  uint64_t GetBacklogCount() { return admin_->GetBacklogCount(kSubject); }

  void CheckBacklog() {
    if (const uint64_t backlog = GetBacklogCount(); backlog != stored_) {
      Fail(absl::StrCat("the backlog has ", backlog, " of ", stored_, " messages"));
    }
  }

 private:
  const std::unique_ptr<Connection> admin_;
  std::deque<Producer> producers_;
  uint64_t stored_ = 0;
};

}  // namespace

Metrics MeasureRequests(const Options& options) {
  const auto responder = options.connect();
  if (options.subscribers > 0) responder->StartEchoResponder(kSubject);

  // Reading the clock twice per request would slow the pipelined run.
  const bool records_latency = options.in_flight == 1;
  std::vector<int64_t> samples;
  PayloadGenerator generator(0, options.size);
  MessageCounter counter(options.unordered ? Order::kAny : Order::kConsecutive, options.size);
  Handler on_reply;
  const auto requester = options.connect();
  ClosedLoop loop(options.in_flight, [&] {
    requester->Request(kSubject, generator.Next(records_latency ? GetNowNanos() : 0));
  });
  on_reply = [&](std::string_view data) {
    counter.Add(data);
    if (records_latency) samples.push_back(GetNowNanos() - ReadSendTime(data));
    loop.Complete();
  };
  requester->SetReplyHandler(on_reply);

  const auto run = [&](Seconds duration) {
    loop.Start(*requester);
    std::this_thread::sleep_for(duration);
    loop.Stop();
    return loop.Drain();
  };
  run(options.warm_up());
  samples.clear();
  const Stopwatch stopwatch(options.server_pid);
  Metrics metrics = stopwatch.Stop(run(Seconds(options.seconds)));
  if (records_latency) metrics.merge(ComputePercentiles(samples));
  return metrics;
}

Metrics MeasureStore(const Options& options) {
  DurableFixture durable(options);
  durable.Fill(options.warm_up());
  const Stopwatch stopwatch(options.server_pid);
  Metrics metrics = stopwatch.Stop(durable.Fill(Seconds(options.seconds)));
  durable.CheckBacklog();
  return metrics;
}

Metrics MeasureConsume(const Options& options) {
  DurableFixture durable(options);
  const uint64_t count = durable.Fill(Seconds(options.seconds));
  durable.CheckBacklog();

  MessageCounter counter(options.unordered ? Order::kAny : Order::kConsecutive, options.size);
  const Handler handler = [&](std::string_view data) { counter.Add(data); };
  const auto consumer = options.connect();
  const Stopwatch stopwatch(options.server_pid);
  consumer->Consume(kSubject, handler);
  WaitForCount([&] { return counter.count(); }, count);
  WaitForCount([&] { return count - durable.GetBacklogCount(); }, count);
  return stopwatch.Stop(count);
}

}  // namespace subgate::bench
