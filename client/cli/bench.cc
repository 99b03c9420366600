// subgate bench
#include <algorithm>
#include <atomic>
#include <chrono>
#include <cstring>
#include <deque>
#include <future>
#include <memory>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/time/clock.h"
#include "client/cli/command.h"
#include "client/cli/input.h"
#include "client/cli/json.h"
#include "client/cli/template.h"
#include "client/cli/text.h"
#include "client/cpp/src/monotonic_time.h"

namespace subgate::cli {
namespace {

constexpr int kMaxClients = 1000;
// At most this many messages carry a send time, so that the others avoid reading the clock.
constexpr int64_t kMaxSamples = 20'000;
constexpr absl::Duration kProgressTimeout = absl::Seconds(10);

struct BenchArguments {
  std::string subject;
  int clients = 1;
  int subscribers = 1;
  int64_t messages = 0;
  ByteSize size = {128};
  bool request = false;
  int in_flight = 1;
};

int64_t GetMonotonicNanos() {
  return std::chrono::nanoseconds(std::chrono::steady_clock::now().time_since_epoch()).count();
}

// Generates one sender's payloads. Each starts with its send time, or 0 if it is not sampled.
class PayloadGenerator {
 public:
  PayloadGenerator(const BenchArguments& arguments, int sender)
      : remaining_count_((arguments.messages + sender) / arguments.clients),
        sample_interval_(arguments.messages / kMaxSamples + 1),
        bytes_(arguments.size.bytes, 'x') {}

  bool done() const { return remaining_count_ == 0; }

  std::string_view Next() {
    --remaining_count_;
    int64_t send_time = 0;
    --messages_until_sample_;
    if (messages_until_sample_ == 0) {
      messages_until_sample_ = sample_interval_;
      send_time = GetMonotonicNanos();
    }
    std::memcpy(bytes_.data(), &send_time, sizeof send_time);
    return bytes_;
  }

 private:
  int64_t remaining_count_;
  const int64_t sample_interval_;
  int64_t messages_until_sample_ = 1;
  std::string bytes_;
};

// The message count and latencies of one subscriber or requester.
struct alignas(64) ReceiveStats {
  void Add(std::string_view data) {
    int64_t send_time = 0;
    std::memcpy(&send_time, data.data(), std::min(data.size(), sizeof send_time));
    if (send_time != 0) latencies.push_back(GetMonotonicNanos() - send_time);
    count.store(count.load(std::memory_order_relaxed) + 1, std::memory_order_release);
  }

  std::atomic<int64_t> count = 0;
  std::vector<int64_t> latencies;
};

struct alignas(64) Sender {
  client::Client& client;
  PayloadGenerator payloads;
  ReceiveStats* replies;
  int in_flight = 0;
};

class Bench {
 public:
  Bench(Session& session, const BenchArguments& arguments)
      : session_(session), arguments_(arguments) {}

  absl::Status Run() {
    const int total = arguments_.clients + arguments_.subscribers;
    for (int i = 0; i < total; ++i) {
      auto client =
          session_.Connect({.on_error = [this](const auto& status) { RecordError(status); }});
      if (!client.ok()) return client.status();
      clients_.push_back(*std::move(client));
    }
    for (int i = arguments_.clients; i < total; ++i) {
      absl::StatusOr<client::Subscription> subscription = StartReceiver(*clients_[i]);
      if (!subscription.ok()) return subscription.status();
      subscriptions_.push_back(*std::move(subscription));
    }

    const client::MonotonicTime start = client::MonotonicTime::Now();
    std::vector<std::future<void>> threads;
    for (int i = 0; i < arguments_.clients; ++i) {
      senders_.push_back({*clients_[i], PayloadGenerator(arguments_, i),
                          arguments_.request ? &receive_stats_.emplace_back() : nullptr});
      threads.push_back(std::async(std::launch::async, [this, &sender = senders_.back()] {
        arguments_.request ? SendRequest(sender) : Publish(sender);
      }));
    }
    threads.clear();
    const int64_t expected =
        arguments_.messages * (arguments_.request ? 1 : arguments_.subscribers);
    WaitForCount(expected);
    const absl::Duration elapsed = client::MonotonicTime::Now() - start;
    subscriptions_.clear();
    if (failed_) return GetFirstError();
    PrintReport(expected, elapsed);
    return absl::OkStatus();
  }

 private:
  absl::StatusOr<client::Subscription> StartReceiver(client::Client& client) {
    if (arguments_.request) {
      return client.Respond(arguments_.subject, [](const client::Message& request) {
        return std::string(request.data());
      });
    }
    return client.Subscribe(arguments_.subject,
                            [&stats = receive_stats_.emplace_back()](
                                const client::Message& message) { stats.Add(message.data()); });
  }

  void Publish(Sender& sender) {
    while (!sender.payloads.done() && !failed_) {
      RecordError(sender.client.Publish(arguments_.subject, sender.payloads.Next()));
    }
    RecordError(sender.client.Flush());
  }

  // All requests but the first are sent from callbacks, which run serially, so `sender` needs no
  // lock.
  void SendRequest(Sender& sender) {
    if (sender.payloads.done() || failed_) return;
    ++sender.in_flight;
    RecordError(
        sender.client.RequestAsync({.subject = arguments_.subject, .data = sender.payloads.Next()},
                                   [this, &sender](const client::Reply& reply) {
                                     if (!reply.status.ok()) return RecordError(reply.status);
                                     HandleReply(sender, reply.message->data());
                                   }));
  }

  void HandleReply(Sender& sender, std::string_view data) {
    sender.replies->Add(data);
    --sender.in_flight;
    const int capacity = arguments_.in_flight - sender.in_flight;
    for (int i = 0; i < capacity && !sender.payloads.done(); ++i) {
      SendRequest(sender);
    }
  }

  void WaitForCount(int64_t expected) {
    client::MonotonicTime deadline = client::MonotonicTime::Now() + kProgressTimeout;
    for (int64_t last = 0; !failed_; absl::SleepFor(absl::Microseconds(500))) {
      int64_t count = 0;
      for (const ReceiveStats& stats : receive_stats_) count += stats.count;
      if (count >= expected) return;
      if (count != last) deadline = client::MonotonicTime::Now() + kProgressTimeout;
      last = count;
      if (client::MonotonicTime::Now() > deadline) {
        RecordError(absl::DataLossError(
            absl::StrCat("only ", count, " of ", expected, " messages arrived")));
      }
    }
  }

  void RecordError(const absl::Status& status) {
    if (status.ok()) return;
    const absl::MutexLock lock(&mutex_);
    failure_.Update(status);
    failed_ = true;
  }

  absl::Status GetFirstError() {
    const absl::MutexLock lock(&mutex_);
    return failure_;
  }

  void PrintReport(int64_t received, absl::Duration elapsed) {
    const auto rate = [&](int64_t count) {
      return static_cast<int64_t>(static_cast<double>(count) / absl::ToDoubleSeconds(elapsed));
    };
    JsonObject json;
    TableRows rows = {{"Time", FormatElapsed(elapsed)}};
    json.AddSeconds("elapsed_seconds", elapsed);
    const auto add_rate = [&](const char* title, const std::string& name, int64_t count) {
      json.AddInteger(name, count).AddInteger(name + "_per_second", rate(count));
      rows.push_back({title, absl::StrFormat("%d (%d/s, %s/s)", count, rate(count),
                                             FormatBytes(rate(count) * arguments_.size.bytes))});
    };
    add_rate("Sent", "sent", arguments_.messages);
    add_rate("Received", "received", received);

    std::vector<int64_t> latencies;
    for (const ReceiveStats& stats : receive_stats_) {
      latencies.insert(latencies.end(), stats.latencies.begin(), stats.latencies.end());
    }
    std::ranges::sort(latencies);
    for (const auto& [name, percent] :
         {std::pair("p50", 50), {"p90", 90}, {"p99", 99}, {"max", 100}}) {
      if (latencies.empty()) break;
      const auto latency = absl::Nanoseconds(latencies[(latencies.size() - 1) * percent / 100]);
      json.AddSeconds(absl::StrCat("latency_", name, "_seconds"), latency);
      rows.push_back({absl::StrCat("Latency ", name), FormatElapsed(latency)});
    }
    session_.output().Print(session_.json() ? json.FormatLine() : FormatTable(rows));
  }

  Session& session_;
  const BenchArguments& arguments_;
  absl::Mutex mutex_;
  absl::Status failure_ ABSL_GUARDED_BY(mutex_);
  std::atomic<bool> failed_ = false;
  std::deque<Sender> senders_;
  std::deque<ReceiveStats> receive_stats_;
  std::vector<std::unique_ptr<client::Client>> clients_;  // The senders come first.
  std::vector<client::Subscription> subscriptions_;
};

absl::Status RunBench(Session& session, BenchArguments& arguments) {
  if (arguments.size.bytes < 8 || std::cmp_greater(arguments.size.bytes, kMaxInputBytes)) {
    return MakeUsageError("--size must be from 8 bytes, which hold the send time, to " +
                          FormatBytes(kMaxInputBytes));
  }
  if (std::max(arguments.clients, arguments.subscribers) > kMaxClients) {
    return MakeUsageError(absl::StrCat("--clients and --subs can be at most ", kMaxClients));
  }
  if (arguments.messages == 0) arguments.messages = arguments.request ? 10'000 : 1'000'000;
  if (arguments.subject.empty()) arguments.subject = Template::Parse("bench.{{ID}}")->Expand(0);
  return Bench(session, arguments).Run();
}

}  // namespace

void AddBench(Command& root) {
  const auto arguments = std::make_shared<BenchArguments>();
  Command command = root.AddSubcommand("bench", "Measure a gateway's rates and latency");
  command.AddPositional("SUBJECT", arguments->subject, "The subject; default: bench.RANDOM_ID");
  command.AddOption("--clients", "N", arguments->clients, "Publishers or requesters; default 1")
      .Positive();
  command.AddOption("--subs", "N", arguments->subscribers, "Subscribers or responders; default 1");
  command
      .AddOption("--msgs", "N", arguments->messages,
                 "The total number to send; default 1000000 messages or 10000 requests")
      .Positive();
  command.AddOption("--size", "SIZE", arguments->size, "The payload size; default 128");
  const Argument request = command.AddFlag("--request", arguments->request,
                                           "Measure request-reply instead of publishing");
  command
      .AddOption("--in-flight", "N", arguments->in_flight,
                 "Concurrent requests per client; default 1")
      .Positive()
      .Needs(request);
  command.SetAction([arguments](Session& session) { return RunBench(session, *arguments); });
}

}  // namespace subgate::cli
