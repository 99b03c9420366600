// The workloads whose publishers do not wait for responses.
#include <algorithm>
#include <deque>
#include <mutex>
#include <thread>
#include <vector>

#include "absl/strings/str_cat.h"
#include "tests/benchmarks/driver/message_counter.h"
#include "tests/benchmarks/driver/workloads.h"

namespace subgate::bench {
namespace {

constexpr size_t kPatternCount = 10;
constexpr size_t kChurnConnectionCount = 10;

std::string BuildSubjectPrefix(const Options& options) {
  std::string prefix = "bench";
  for (size_t i = 0; i < options.depth; ++i) absl::StrAppend(&prefix, ".level", i);
  return prefix;
}

std::vector<std::string> BuildSubjects(const Options& options) {
  const std::string prefix = BuildSubjectPrefix(options);
  if (options.subjects == 1) return {prefix};
  std::vector<std::string> subjects;
  subjects.reserve(options.subjects);
  for (size_t i = 0; i < options.subjects; ++i) {
    subjects.push_back(absl::StrCat(prefix, ".", i % kPatternCount, ".", i / kPatternCount));
  }
  return subjects;
}

// Each subject matches exactly one pattern.
std::vector<std::string> BuildPatterns(const Options& options) {
  if (options.subjects == 1) return BuildSubjects(options);
  std::vector<std::string> patterns;
  patterns.reserve(kPatternCount);
  for (size_t i = 0; i < kPatternCount; ++i) {
    patterns.push_back(absl::StrCat(BuildSubjectPrefix(options), ".", i, i % 2 == 0 ? ".*" : ".>"));
  }
  return patterns;
}

// The subscribers of a run, each on a connection of its own.
class SubscriberGroup {
 public:
  // `observe`, if set, sees each message before it is counted.
  explicit SubscriberGroup(const Options& options, const Handler& observe = nullptr)
      : options_(options) {
    const Order ordered = IsLoadBalanced() ? Order::kAscending : Order::kConsecutive;
    const std::vector<std::string> patterns = BuildPatterns(options);
    for (size_t i = 0; i < options.subscribers + (options.durable ? 1 : 0); ++i) {
      MessageCounter& counter =
          counters_.emplace_back(options.unordered ? Order::kAny : ordered, options.size);
      handlers_.emplace_back([&counter, observe](std::string_view data) {
        if (observe) observe(data);
        counter.Add(data);
      });
      connections_.push_back(options.connect_subscriber());
      if (i == options.subscribers) {
        connections_.back()->CreateDurable(patterns.front());
        connections_.back()->Consume(patterns.front(), handlers_.back());
      } else {
        connections_.back()->Subscribe(
            options.partition ? std::span(patterns).subspan(i, 1) : patterns,
            options.queue ? "workers" : "", handlers_.back());
      }
    }
  }

  // Waits until `published` messages have reached all their receivers, and returns the number that
  // have.
  uint64_t WaitForDelivered(uint64_t published) const {
    return WaitForCount([this] { return GetDeliveredCount(); }, published);
  }

  // Waits for all messages of `sources`, verifies them, and returns the number of deliveries.
  uint64_t WaitForAll(std::span<const PayloadGenerator> generators) const {
    uint64_t published = 0;
    uint64_t checksum = 0;
    for (const PayloadGenerator& generator : generators) {
      published += generator.count();
      checksum += generator.checksum();
    }
    if (counters_.empty()) return published;
    WaitForDelivered(published);
    const uint64_t copies = IsLoadBalanced() ? 1 : counters_.size();
    checksum *= copies;
    for (const MessageCounter& counter : counters_) checksum -= counter.checksum();
    if (checksum != 0) Fail("checksum mismatch: a message was lost, duplicated or corrupted");
    return published * copies;
  }

 private:
  bool IsLoadBalanced() const { return options_.queue || options_.partition; }

  uint64_t GetDeliveredCount() const {
    uint64_t sum = 0;
    uint64_t minimum = UINT64_MAX;
    for (const MessageCounter& counter : counters_) {
      sum += counter.count();
      minimum = std::min(minimum, counter.count());
    }
    return IsLoadBalanced() ? sum : minimum;
  }

  const Options& options_;
  std::deque<MessageCounter> counters_;
  std::deque<Handler> handlers_;
  std::vector<std::unique_ptr<Connection>> connections_;
};

// Publishers without a rate limit, each with a connection and a thread of its own.
class PublisherGroup {
 public:
  PublisherGroup(const Options& options, const SubscriberGroup& subscriber_group)
      : options_(options), subscriber_group_(subscriber_group), subjects_(BuildSubjects(options)) {
    for (size_t i = 0; i < options.publishers; ++i) {
      generators_.emplace_back(i, options.size);
      connections_.push_back(options.connect());
    }
  }

  // Returns the number of deliveries since construction, once all are complete.
  uint64_t Run(Seconds duration) {
    std::vector<std::jthread> threads;
    threads.reserve(generators_.size());
    for (size_t i = 0; i < generators_.size(); ++i) {
      threads.emplace_back([=, this] { Publish(*connections_[i], generators_[i], duration); });
    }
    threads.clear();
    return subscriber_group_.WaitForAll(generators_);
  }

 private:
  void Publish(Connection& connection, PayloadGenerator& generator, Seconds duration) {
    // The clock and the window are checked once per `stride` messages.
    const uint64_t stride =
        options_.size == kMixedSize ? 1 : std::clamp<uint64_t>(32768 / options_.size, 1, 256);
    const uint64_t window = options_.window;
    uint64_t delivered = 0;
    size_t subject = generator.count() % subjects_.size();
    const auto end = Clock::now() + duration;
    do {
      for (uint64_t i = 0; i < stride; ++i) {
        connection.Publish(subjects_[subject], generator.Next());
        if (++subject == subjects_.size()) subject = 0;
      }
      const uint64_t published = published_.fetch_add(stride) + stride;
      if (window != 0 && published > delivered + window) {
        connection.Flush();
        delivered = subscriber_group_.WaitForDelivered(published - window);
      }
    } while (Clock::now() < end);
    connection.Flush();
  }

  const Options& options_;
  const SubscriberGroup& subscriber_group_;
  const std::vector<std::string> subjects_;
  std::vector<PayloadGenerator> generators_;
  std::vector<std::unique_ptr<Connection>> connections_;
  std::atomic<uint64_t> published_ = 0;
};

const Handler kFailOnMessage = [](std::string_view) {
  Fail("an idle subscription received a message");
};

// Subscriptions that match none of the run's subjects.
class IdleSubscriptions {
 public:
  explicit IdleSubscriptions(const Options& options) {
    constexpr size_t kSubscriptionsPerConnection = 1000;
    if (options.idle_subscriptions == 0) return;
    const double initial_bytes = GetResidentBytes(options.server_pid);
    const Stopwatch stopwatch(options.server_pid);
    std::vector<std::string> subjects(kSubscriptionsPerConnection);
    size_t count = 0;
    while (count < options.idle_subscriptions) {
      for (std::string& subject : subjects) subject = absl::StrCat("bench.idle.", count++);
      connections_.emplace_back(options.connect())->Subscribe(subjects, "", kFailOnMessage);
    }
    metrics_ = {{"subscribe_rate", stopwatch.Stop(count)["rate"]},
                {"subscription_bytes", (GetResidentBytes(options.server_pid) - initial_bytes) /
                                           static_cast<double>(count)}};
  }

  Metrics metrics() const { return metrics_; }

 private:
  Metrics metrics_;
  std::vector<std::unique_ptr<Connection>> connections_;
};

// Subscribes and unsubscribes `options.churn` times per second until it is destroyed. It uses
// several connections to sustain that rate when a busy server is slow to confirm.
class SubscriptionChurner {
 public:
  explicit SubscriptionChurner(const Options& options) {
    for (size_t i = 0; options.churn > 0 && i < kChurnConnectionCount; ++i) {
      threads_.emplace_back([this, i, &options](const std::stop_token& stop) {
        const auto connection = options.connect();
        const Seconds interval(kChurnConnectionCount / options.churn);
        for (auto due_time = Clock::now() + interval * i / kChurnConnectionCount;
             !stop.stop_requested(); due_time += interval) {
          std::this_thread::sleep_until(due_time);
          const std::string pattern = absl::StrCat("churn.", count_++, ".*");
          connection->Subscribe({&pattern, 1}, "", kFailOnMessage);
          connection->Unsubscribe();
        }
      });
    }
  }

  uint64_t count() const { return count_; }

 private:
  std::atomic<uint64_t> count_ = 0;
  std::vector<std::jthread> threads_;
};

}  // namespace

Metrics MeasureThroughput(const Options& options) {
  const IdleSubscriptions idle_subscriptions(options);
  const SubscriberGroup subscriber_group(options);
  PublisherGroup publisher_group(options, subscriber_group);
  const SubscriptionChurner churn(options);
  const uint64_t warm_up_delivery_count = publisher_group.Run(options.warm_up());
  const uint64_t warm_up_churn_count = churn.count();
  const Stopwatch stopwatch(options.server_pid);
  Metrics metrics =
      stopwatch.Stop(publisher_group.Run(Seconds(options.seconds)) - warm_up_delivery_count);
  metrics.merge(idle_subscriptions.metrics());
  if (options.churn > 0)
    metrics["churn_rate"] = stopwatch.Stop(churn.count() - warm_up_churn_count)["rate"];
  return metrics;
}

Metrics MeasureLatency(const Options& options) {
  std::vector<int64_t> samples;
  std::mutex mutex;  // Each subscriber may have a thread of its own.
  const SubscriberGroup subscriber_group(options, [&](std::string_view data) {
    const int64_t nanos = GetNowNanos() - ReadSendTime(data);
    const std::scoped_lock lock(mutex);
    samples.push_back(nanos);
  });
  const auto connection = options.connect();
  const std::string subject = BuildSubjects(options).front();
  PayloadGenerator generator(0, options.size);
  // Sleeps rather than spins, which would take a core from the server. The messages that became
  // due during a sleep are sent together.
  const auto run = [&](double rate, Seconds duration) {
    const auto count = std::max<size_t>(1, static_cast<size_t>(rate * duration.count()));
    samples.clear();
    samples.reserve(count);
    const auto start = Clock::now();
    for (size_t i = 1; i <= count; ++i) {
      if (const auto due_time = start + Seconds(static_cast<double>(i) / rate);
          Clock::now() < due_time) {
        connection->Flush();
        std::this_thread::sleep_until(due_time);
      }
      connection->Publish(subject, generator.Next(GetNowNanos()));
    }
    connection->Flush();
    subscriber_group.WaitForAll({&generator, 1});
  };
  run(std::max(options.rate, 1000.0), options.warm_up());
  const Stopwatch stopwatch(options.server_pid);
  run(options.rate, Seconds(options.seconds));
  Metrics metrics = stopwatch.Stop(samples.size());
  metrics.merge(ComputePercentiles(samples));
  return metrics;
}

Metrics MeasureSubscribeDelay(const Options& options) {
  // The send time of the first message that arrives.
  std::atomic<int64_t> first_send_time = 0;
  std::atomic<uint64_t> round = 0;
  const Handler handler = [&](std::string_view data) {
    if (ReadWord(data, 0) == round && first_send_time == 0) first_send_time = ReadSendTime(data);
  };
  const auto publisher = options.connect();
  const auto subscriber = options.connect_subscriber();
  std::vector<int64_t> samples;
  for (const auto end = Clock::now() + Seconds(options.seconds); Clock::now() < end;) {
    ++round;
    const std::string subject = absl::StrCat("window.", round.load());
    first_send_time = 0;
    subscriber->Subscribe({&subject, 1}, "", handler);
    const int64_t start = GetNowNanos();
    for (int64_t now = start; first_send_time == 0; now = GetNowNanos()) {
      if (now - start > 10'000'000'000) Fail("a subscription received no message for 10 s");
      const std::array<uint64_t, 2> words = {round, static_cast<uint64_t>(now)};
      publisher->Publish(subject, {reinterpret_cast<const char*>(words.data()), sizeof words});
      publisher->Flush();
      std::this_thread::sleep_for(std::chrono::microseconds(20));
    }
    samples.push_back(first_send_time - start);
    subscriber->Unsubscribe();
  }
  Metrics metrics = ComputePercentiles(samples);
  metrics["trial_rate"] = static_cast<double>(samples.size()) / options.seconds;
  metrics["miss_rate"] =
      static_cast<double>(std::ssize(samples) - std::ranges::count(samples, 0)) / options.seconds;
  return metrics;
}

Metrics MeasureMemory(const Options& options) {
  const auto connection = options.connect();
  std::this_thread::sleep_for(options.warm_up());
  const double idle = GetResidentBytes(options.server_pid);
  const SubscriberGroup subscriber_group(options);
  PayloadGenerator generator(0, options.size);
  connection->Publish(BuildSubjects(options).front(), generator.Next());
  connection->Flush();
  const auto subscribers = static_cast<double>(subscriber_group.WaitForAll({&generator, 1}));
  return {{"idle_bytes", idle},
          {"subscriber_bytes", (GetResidentBytes(options.server_pid) - idle) / subscribers}};
}

}  // namespace subgate::bench
