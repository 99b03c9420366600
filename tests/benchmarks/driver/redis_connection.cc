// A minimal pipelined client of Redis pub/sub and Redis Streams. It speaks RESP3, in which one
// connection can both subscribe and publish.
#include <algorithm>
#include <atomic>
#include <utility>
#include <vector>

#include "tests/benchmarks/driver/connection.h"
#include "tests/benchmarks/driver/response_queue.h"
#include "tests/benchmarks/driver/socket.h"

namespace subgate::bench {
namespace {

// Redis has no reply subjects: both sides know this channel.
constexpr std::string_view kInbox = "inbox";
constexpr std::string_view kGroup = "group";
constexpr std::string_view kReadCount = "1000";
constexpr int kReadsAhead = 2;

class RedisConnection final : public Connection {
 public:
  explicit RedisConnection(const Endpoint& endpoint)
      : socket_(endpoint, [this](std::string_view input) { return Parse(input); }) {
    ExecuteCommand("HELLO", "3");
  }

  void Publish(std::string_view subject, std::string_view data) override {
    // As in NATS, a publish has no response.
    if (!replies_disabled_) {
      WriteCommand("CLIENT", "REPLY", "OFF");
      replies_disabled_ = true;
    }
    socket_.Write("*3\r\n$7\r\nPUBLISH\r\n$", subject.size(), "\r\n", subject, "\r\n$", data.size(),
                  "\r\n", data, "\r\n");
  }

  void Flush() override { socket_.Flush(); }

  void Subscribe(std::span<const std::string> patterns, std::string_view queue_group,
                 const Handler& handler) override {
    if (!queue_group.empty()) Fail("Redis pub/sub has no queue groups");
    handler_ = &handler;
    for (std::string pattern : patterns) {
      std::ranges::replace(pattern, '>', '*');
      ExecuteCommand(pattern.ends_with('*') ? "PSUBSCRIBE" : "SUBSCRIBE", pattern);
    }
  }

  void Unsubscribe() override {
    WriteCommand("PUNSUBSCRIBE");
    socket_.Flush();
  }

  void StartEchoResponder(const std::string& subject) override {
    Subscribe({&subject, 1}, "", echo_);
  }

  void SetReplyHandler(const Handler& handler) override {
    const std::string inbox(kInbox);
    Subscribe({&inbox, 1}, "", handler);
  }

  void Request(std::string_view subject, std::string_view data) override { Publish(subject, data); }

  void CreateDurable(const std::string& subject) override {
    ExecuteCommand("XGROUP", "CREATE", subject, kGroup, "0", "MKSTREAM");
  }

  void SetStoredHandler(const Handler& handler) override { handler_ = &handler; }

  void PublishStored(std::string_view subject, std::string_view data,
                     std::string_view id) override {
    if (!id.empty()) Fail("this client sends no ids");
    WriteCommand("XADD", subject, "*", "d", data);
  }

  void Consume(const std::string& subject, const Handler& handler) override {
    stream_ = subject;
    handler_ = &handler;
    for (int i = 0; i < kReadsAhead; ++i) RequestEntries();
    socket_.Flush();
  }

  uint64_t GetBacklogCount(const std::string& subject) override {
    const std::string info = ExecuteCommand("XINFO", "GROUPS", subject);
    const auto get_field = [&](const std::string& name) {
      return ParseNumber(info.substr(info.find(name) + name.size()));
    };
    return get_field("pending ") + get_field("lag ");
  }

 private:
  void WriteArgument(std::string_view text) {
    socket_.Write("$", text.size(), "\r\n", text, "\r\n");
  }

  template <typename... Arguments>
  void WriteCommand(const Arguments&... arguments) {
    socket_.Write("*", sizeof...(arguments), "\r\n");
    (WriteArgument(arguments), ...);
  }

  // Returns the strings and numbers of the response, each followed by a space.
  template <typename... Arguments>
  std::string ExecuteCommand(const Arguments&... arguments) {
    awaiting_response_ = true;
    WriteCommand(arguments...);
    socket_.Flush();
    return responses_.Pop();
  }

  void RequestEntries() {
    WriteCommand("XREADGROUP", "GROUP", kGroup, "consumer", "COUNT", kReadCount, "STREAMS", stream_,
                 ">");
  }

  // Flattens one value, however nested, into `leaves_`.
  size_t Parse(std::string_view input) {
    leaves_.clear();
    size_t position = 0;
    for (uint64_t values = 1; values > 0; --values) {
      size_t end = position;
      while (end < input.size() && input[end] != '\n') ++end;
      if (end == input.size()) return 0;
      const char type = input[position];
      const std::string_view line = input.substr(position + 1, end - position - 2);
      position = end + 1;
      if (type == '$') {
        const size_t size = ParseNumber(line);
        if (input.size() < position + size + 2) return 0;
        leaves_.push_back(input.substr(position, size));
        position += size + 2;
      } else if (type == '*' || type == '>' || type == '%') {
        values += ParseNumber(line) * (type == '%' ? 2 : 1);
      } else if (type == '-') {
        Fail(line);
      } else {
        leaves_.push_back(line);
      }
    }
    OnValue(input.front());
    return position;
  }

  void OnValue(char type) {
    if (type == '>' && leaves_.front().ends_with("message")) {
      (*handler_)(leaves_.back());
    } else if (type == '>' && leaves_.front() == "punsubscribe") {
      // No caller waits for this confirmation.
    } else if (awaiting_response_.exchange(false)) {
      std::string response;
      for (const std::string_view leaf : leaves_) response.append(leaf).push_back(' ');
      responses_.Push(response);
    } else if (type == '$') {  // The id from XADD.
      (*handler_)({});
    } else if (type == '%') {
      OnEntries();
    }
  }

  // The stream's name, then the id, field name and payload of each entry. One XACK covers all.
  void OnEntries() {
    socket_.Write("*", 3 + leaves_.size() / 3, "\r\n");
    WriteArgument("XACK");
    WriteArgument(stream_);
    WriteArgument(kGroup);
    for (size_t i = 1; i < leaves_.size(); i += 3) {
      (*handler_)(leaves_[i + 2]);
      WriteArgument(leaves_[i]);
    }
    RequestEntries();
  }

  const Handler echo_ = [this](std::string_view data) { Publish(kInbox, data); };
  std::atomic<const Handler*> handler_ = nullptr;
  std::atomic<bool> awaiting_response_ = false;
  bool replies_disabled_ = false;
  std::string stream_;
  std::vector<std::string_view> leaves_;
  ResponseQueue responses_;
  Socket socket_;
};

}  // namespace

std::unique_ptr<Connection> ConnectRedis(const Endpoint& endpoint) {
  return std::make_unique<RedisConnection>(endpoint);
}

}  // namespace subgate::bench
