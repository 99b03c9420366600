// A minimal pipelined client of the NATS protocol and of JetStream's API.
#include <atomic>
#include <utility>

#include "absl/strings/str_cat.h"
#include "tests/benchmarks/driver/connection.h"
#include "tests/benchmarks/driver/response_queue.h"
#include "tests/benchmarks/driver/socket.h"

namespace subgate::bench {
namespace {

// A subscription's id is one of these, which says what to do with its messages. Only kLive is
// followed by more digits, one id for each pattern.
enum Role : char { kLive = '1', kEcho = '2', kApi = '3', kStored = '4', kPulled = '5' };

constexpr uint64_t kPullSize = 2000;
constexpr int kPullsAhead = 4;

uint64_t FindJsonNumber(std::string_view json, const std::string& name) {
  const size_t position = json.find('"' + name + "\":");
  if (position == std::string_view::npos) Fail("no " + name + " in " + std::string(json));
  return ParseNumber(json.substr(position + name.size() + 3));
}

class NatsConnection final : public Connection {
 public:
  explicit NatsConnection(const Endpoint& endpoint)
      : nack_first_(endpoint.nack_first),
        socket_(endpoint, [this](std::string_view input) { return Parse(input); }) {
    socket_.Write(R"(CONNECT {"verbose":false,"pedantic":false,"headers":true})", "\r\n");
    for (const auto& [name, value] : endpoint.headers)
      absl::StrAppend(&headers_, name, ":", value, "\r\n");
    if (!headers_.empty()) headers_ = "NATS/1.0\r\n" + headers_ + "\r\n";
    WaitForPong();
  }

  void Publish(std::string_view subject, std::string_view data) override {
    if (headers_.empty())
      return socket_.Write("PUB ", subject, " ", data.size(), "\r\n", data, "\r\n");
    socket_.Write("HPUB ", subject, " ", headers_.size(), " ", headers_.size() + data.size(),
                  "\r\n", headers_, data, "\r\n");
  }

  void Flush() override { socket_.Flush(); }

  void Subscribe(std::span<const std::string> patterns, std::string_view queue_group,
                 const Handler& handler) override {
    handler_ = &handler;
    for (const std::string& pattern : patterns) {
      socket_.Write("SUB ", pattern, " ", queue_group, " 1", pattern_count_++, "\r\n");
    }
    WaitForPong();
  }

  void Unsubscribe() override {
    while (pattern_count_ > 0) socket_.Write("UNSUB 1", --pattern_count_, "\r\n");
    socket_.Flush();
  }

  void StartEchoResponder(const std::string& subject) override {
    SubscribeWithRole(subject, kEcho);
  }

  void SetReplyHandler(const Handler& handler) override {
    handler_ = &handler;
    SubscribeWithRole(inbox_, kLive);
  }

  void Request(std::string_view subject, std::string_view data) override {
    PublishWithReply(subject, inbox_, data);
  }

  // The stream and its consumer are both named after the subject.
  void CreateDurable(const std::string& subject) override {
    SubscribeWithRole("_INBOX.api", kApi);
    CallApi("STREAM.CREATE." + subject,
            absl::StrCat(R"({"storage":"file","name":")", subject, R"("})"));
    CallApi(absl::StrCat("CONSUMER.CREATE.", subject, ".", subject),
            absl::StrCat(R"({"stream_name":")", subject, R"(","config":{"durable_name":")", subject,
                         R"(","ack_policy":"explicit","max_ack_pending":-1}})"));
  }

  void SetStoredHandler(const Handler& handler) override {
    handler_ = &handler;
    SubscribeWithRole(inbox_, kStored);
  }

  void PublishStored(std::string_view subject, std::string_view data,
                     std::string_view id) override {
    if (id.empty()) return Request(subject, data);
    constexpr std::string_view kHeader = "NATS/1.0\r\nNats-Msg-Id:";
    const size_t header_size = kHeader.size() + id.size() + 4;
    socket_.Write("HPUB ", subject, " ", inbox_, " ", header_size, " ", header_size + data.size(),
                  "\r\n", kHeader, id, "\r\n\r\n", data, "\r\n");
  }

  void Consume(const std::string& subject, const Handler& handler) override {
    first_delivery_ = absl::StrCat(subject, ".", subject, ".1.");
    pull_subject_ = absl::StrCat("$JS.API.CONSUMER.MSG.NEXT.", subject, ".", subject);
    handler_ = &handler;
    SubscribeWithRole("_INBOX.pull", kPulled);
    for (int i = 0; i < kPullsAhead; ++i) Pull();
    socket_.Flush();
  }

  uint64_t GetBacklogCount(const std::string& subject) override {
    const std::string info = CallApi(absl::StrCat("CONSUMER.INFO.", subject, ".", subject), "");
    return FindJsonNumber(info, "num_pending") + FindJsonNumber(info, "num_ack_pending");
  }

 private:
  void PublishWithReply(std::string_view subject, std::string_view reply, std::string_view data) {
    socket_.Write("PUB ", subject, " ", reply, " ", data.size(), "\r\n", data, "\r\n");
  }

  void WaitForPong() {
    socket_.Write("PING\r\n");
    socket_.Flush();
    responses_.Pop();
  }

  void SubscribeWithRole(std::string_view subject, Role role) {
    socket_.Write("SUB ", subject, " ", std::string(1, role), "\r\n");
    WaitForPong();
  }

  std::string CallApi(const std::string& api, std::string_view json) {
    PublishWithReply("$JS.API." + api, "_INBOX.api", json);
    socket_.Flush();
    return std::string(CheckApiResponse(responses_.Pop()));
  }

  static std::string_view CheckApiResponse(std::string_view json) {
    if (json.contains("\"error\"")) Fail(json);
    return json;
  }

  void Pull() { PublishWithReply(pull_subject_, "_INBOX.pull", std::to_string(kPullSize)); }

  // MSG <subject> <id> [<reply>] <size>\r\n<payload>\r\n, or a line of its own. HMSG has the size
  // of the headers before that of the whole.
  size_t Parse(std::string_view input) {
    const size_t newline = input.find('\n');
    if (newline == std::string_view::npos) return 0;
    const std::string_view line = input.substr(0, newline - 1);
    const bool has_headers = line.starts_with("HMSG ");
    if (!has_headers && !line.starts_with("MSG ")) {
      OnControl(line);
      return newline + 1;
    }
    const size_t last_space = line.rfind(' ');
    const size_t size = ParseNumber(line.substr(last_space + 1));
    if (input.size() < newline + size + 3) return 0;
    const size_t id = line.find(' ', 5) + 1;
    const size_t end = has_headers ? line.rfind(' ', last_space - 1) : last_space;
    const size_t header_size = has_headers ? ParseNumber(line.substr(end + 1)) : 0;
    OnMessage(line.substr(id, end - id),
              input.substr(newline + 1 + header_size, size - header_size));
    return newline + size + 3;
  }

  void OnControl(std::string_view line) {
    if (line == "PONG") {
      responses_.Push(line);
    } else if (line == "PING") {
      socket_.Write("PONG\r\n");
    } else if (!line.starts_with("INFO ")) {
      Fail(line);
    }
  }

  void OnMessage(std::string_view id_and_reply, std::string_view data) {
    switch (static_cast<Role>(id_and_reply.front())) {
      case kLive:
        return (*handler_)(data);
      case kEcho:
        return Publish(id_and_reply.substr(2), data);
      case kApi:
        return responses_.Push(data);
      case kStored:
        CheckApiResponse(data);
        return (*handler_)({});
      case kPulled:
        // The subject is $JS.ACK.<stream>.<consumer>.<deliveries>.…, and this client chose both
        // names.
        if (nack_first_ && id_and_reply.contains(first_delivery_)) {
          Publish(id_and_reply.substr(2), "-NAK");
        } else {
          (*handler_)(data);
          Publish(id_and_reply.substr(2), "");
        }
        ++pulled_;
        if (pulled_ % kPullSize == 0) Pull();
    }
  }

  static inline std::atomic<int> count_ = 0;

  // One reply subject for all requests, matched by order, keeps the server's subject cache warm.
  const std::string inbox_ = absl::StrCat("_INBOX.", count_++);
  std::atomic<const Handler*> handler_ = nullptr;
  uint64_t pattern_count_ = 0;
  const bool nack_first_;
  std::string headers_;
  std::string first_delivery_;
  std::string pull_subject_;
  uint64_t pulled_ = 0;
  ResponseQueue responses_;
  Socket socket_;
};

}  // namespace

std::unique_ptr<Connection> ConnectNats(const Endpoint& endpoint) {
  return std::make_unique<NatsConnection>(endpoint);
}

}  // namespace subgate::bench
