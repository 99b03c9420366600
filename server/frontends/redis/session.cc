#include "server/frontends/redis/session.h"

#include <algorithm>
#include <span>
#include <utility>

#include "absl/hash/hash.h"
#include "absl/strings/str_cat.h"
#include "server/util/check.h"
#include "wire/text.h"

namespace subgate::bridges::redis {
namespace {

constexpr absl::Duration kProbeInterval = absl::Seconds(2);
constexpr absl::Duration kReplyTimeout = absl::Seconds(10);
constexpr absl::Duration kMaxRoleCheckAge = absl::Milliseconds(5);
// Keeps the echoes well below Redis's default limit for a subscriber, 8 MiB for one minute.
constexpr size_t kMaxPendingBytes = 1 << 20;
constexpr size_t kCommandOverheadBytes = 32;
constexpr size_t kMaxExpectedEchoes = 1 << 19;
// An oversized message must be read completely to be skipped. By default, Redis disconnects a
// subscriber instead of sending it more than 32 MiB.
constexpr size_t kMinReplyLimitBytes = 64 << 20;
constexpr int kMaxMessagesPerReceive = 4096;

size_t HashMessage(std::string_view channel, std::string_view payload) {
  return absl::HashOf(wire::ToAbsl(channel), wire::ToAbsl(payload));
}

// Returns the elements of an array reply, and none for any other type.
std::span<redisReply* const> GetElements(const redisReply& reply) {
  return {reply.element, reply.type == REDIS_REPLY_ARRAY ? reply.elements : 0};
}

// Omits the arguments that Redis quotes for an unknown command, which may include the password.
std::string FormatErrorReply(const redisReply& reply) {
  const std::string_view text = GetText(reply);
  return "Redis returned " + std::string(text.substr(0, text.find(", with args")));
}

// After a failed snapshot, and while it loads one, Redis rejects PING but still serves pub/sub.
bool IsPingReply(const redisReply& reply) {
  const auto elements = GetElements(reply);
  if (!elements.empty()) return GetText(*elements[0]) == "pong";  // In subscriber mode.
  const std::string_view text = GetText(reply);
  return text == "PONG" || text.starts_with("MISCONF ") || text.starts_with("LOADING ");
}

// A server that does not implement HELLO, such as a proxy, counts as a primary.
bool IsReplica(const redisReply& hello_reply) {
  const auto fields = GetElements(hello_reply);
  for (size_t i = 0; i + 1 < fields.size(); i += 2) {
    if (GetText(*fields[i]) == "role") return GetText(*fields[i + 1]) == "replica";
  }
  return false;
}

Connection OpenConnection(Worker& worker, const RedisUrl& url) {
  const size_t max_message_bytes = worker.bridge().context().environment.limits.max_message_bytes;
  return {worker.loop(), url, worker.bridge().options(),
          std::max(kMinReplyLimitBytes, 2 * max_message_bytes), worker.waker()};
}

}  // namespace

Session::Session(Worker& worker, const RedisUrl& url, const std::set<std::string>& subscriptions,
                 bool requires_primary)
    : worker_(worker),
      requires_primary_(requires_primary),
      now_(worker.Now()),
      subscriber_{OpenConnection(worker, url), now_, now_},
      publisher_{OpenConnection(worker, url), now_, now_} {
  for (Connection* connection : {&subscriber_.connection, &publisher_.connection}) {
    if (!url.username.empty()) {
      connection->Send({"AUTH", url.username, url.password});
    } else if (!url.password.empty()) {
      connection->Send({"AUTH", url.password});
    }
  }
  for (const std::string& name : subscriptions) {
    subscriber_.connection.Send({name.contains('*') ? "PSUBSCRIBE" : "SUBSCRIBE", name});
  }
  // Redis replies in order, so the reply to PING ends the handshake.
  subscriber_.connection.Send({"PING"});
  publisher_.connection.Send({"PING"});
  SendRoleCheck();
}

Session::~Session() {
  worker_.bridge().counters().failed(FailureReason::kDown) +=
      unverified_count_ +
      std::ranges::count(pending_commands_, PendingCommand::Type::kPublish, &PendingCommand::type);
}

bool Session::has_capacity() const {
  return pending_bytes_ < kMaxPendingBytes && expected_echoes_.size() < kMaxExpectedEchoes;
}

bool Session::VerifyRole() {
  if (now_ - role_check_time_ <= kMaxRoleCheckAge) return true;
  // Otherwise a role check is pending already, or Poll() is about to send one.
  if (pending_commands_.empty()) SendRoleCheck();
  return false;
}

void Session::Publish(std::string_view channel, std::string_view payload, int echo_count) {
  publisher_.connection.Send({"PUBLISH", channel, payload});
  const PendingCommand command = {
      .type = PendingCommand::Type::kPublish,
      .size = static_cast<uint32_t>(kCommandOverheadBytes + channel.size() + payload.size()),
      .echo_count = echo_count,
      .message_hash = echo_count > 0 ? HashMessage(channel, payload) : 0};
  if (echo_count > 0) expected_echoes_[command.message_hash] += echo_count;
  pending_bytes_ += command.size;
  pending_commands_.push_back(command);
}

bool Session::ConsumeEcho(std::string_view channel, std::string_view payload) {
  if (expected_echoes_.empty()) return false;
  const size_t message_hash = HashMessage(channel, payload);
  if (!expected_echoes_.contains(message_hash)) return false;
  RemoveExpectedEchoes(message_hash, 1);
  ++worker_.bridge().counters().echoes;
  return true;
}

void Session::RemoveExpectedEchoes(size_t message_hash, int count) {
  const auto found = expected_echoes_.find(message_hash);
  if (found == expected_echoes_.end()) return;
  found->second -= count;
  if (found->second <= 0) expected_echoes_.erase(found);
}

bool Session::Receive(absl::FunctionRef<bool()> should_continue, MessageCallback on_message) {
  now_ = worker_.Now();
  for (int i = 0; i < kMaxMessagesPerReceive; ++i) {
    if (!should_continue()) {
      // The reply timeout does not run while the connection is not being read.
      subscriber_.last_reply_time = now_;
      return false;
    }
    const Reply reply = subscriber_.connection.ReadReply();
    if (reply == nullptr) return false;
    subscriber_.last_reply_time = now_;
    // ["message", CHANNEL, PAYLOAD] or ["pmessage", PATTERN, CHANNEL, PAYLOAD].
    const auto elements = GetElements(*reply);
    if (elements.size() < 3 || !GetText(*elements[0]).ends_with("message")) {
      HandleControlReply(subscriber_, *reply);
      continue;
    }
    const std::string_view channel = GetText(*elements[elements.size() - 2]);
    const std::string_view payload = GetText(*elements.back());
    if (!ConsumeEcho(channel, payload)) on_message(GetText(*elements[1]), channel, payload);
  }
  return true;
}

void Session::HandleControlReply(MonitoredConnection& monitored, const redisReply& reply) {
  if (IsPingReply(reply)) {
    monitored.handshake_done = status_.ok();
  } else if (reply.type == REDIS_REPLY_ERROR) {
    status_.Update(absl::UnavailableError(FormatErrorReply(reply)));
  }
}

void Session::HandlePublisherReply(const redisReply& reply) {
  if (!publisher_.handshake_done || pending_commands_.empty()) {
    HandleControlReply(publisher_, reply);
    return;
  }
  const PendingCommand command = pending_commands_.front();
  pending_commands_.pop_front();
  pending_bytes_ -= command.size;
  if (command.type == PendingCommand::Type::kRoleCheck) {
    HandleRoleCheckReply(reply);
  } else if (command.type == PendingCommand::Type::kPrimaryLookup) {
    HandlePrimaryLookupReply(reply);
  } else if (reply.type == REDIS_REPLY_ERROR) {
    RemoveExpectedEchoes(command.message_hash, command.echo_count);
    worker_.bridge().ReportFailedMessage(FailureReason::kRejected,
                                         "a message: " + FormatErrorReply(reply));
  } else {
    ++unverified_count_;
  }
}

void Session::SendRoleCheck() {
  publisher_.connection.Send({"HELLO", "2"});
  publisher_.last_probe_time = now_;
  pending_commands_.push_back({.type = PendingCommand::Type::kRoleCheck});
}

void Session::HandleRoleCheckReply(const redisReply& reply) {
  if (role_ == Role::kReplica) return;
  if (requires_primary_ && IsReplica(reply)) {
    role_ = Role::kReplica;
    publisher_.connection.Send({"ROLE"});
    pending_commands_.push_back({.type = PendingCommand::Type::kPrimaryLookup});
    return;
  }
  role_ = Role::kAccepted;
  role_check_time_ = now_;
  worker_.bridge().counters().outbound += unverified_count_;
  unverified_count_ = 0;
}

void Session::HandlePrimaryLookupReply(const redisReply& reply) {
  SUBGATE_CHECK(role_ == Role::kReplica);
  std::string error = "the Redis server is a replica, which does not forward PUBLISH";
  // ["slave", HOST, PORT, ...]
  const auto elements = GetElements(reply);
  if (elements.size() >= 3 && GetText(*elements[0]) == "slave" &&
      std::in_range<uint16_t>(elements[2]->integer)) {
    primary_address_ = TcpAddress{.host = std::string(GetText(*elements[1])),
                                  .port = static_cast<uint16_t>(elements[2]->integer)};
  } else if (reply.type == REDIS_REPLY_ERROR) {
    absl::StrAppend(&error, "; cannot find its primary with ROLE: ", FormatErrorReply(reply));
  }
  status_.Update(absl::UnavailableError(error));
}

bool Session::IsProbeDue(const MonitoredConnection& monitored) const {
  return ready() &&
         now_ - std::max(monitored.last_reply_time, monitored.last_probe_time) >= kProbeInterval;
}

absl::Status Session::Poll() {
  while (const Reply reply = publisher_.connection.ReadReply()) {
    publisher_.last_reply_time = now_;
    HandlePublisherReply(*reply);
  }
  if (IsProbeDue(subscriber_)) {
    subscriber_.last_probe_time = now_;
    subscriber_.connection.Send({"PING"});
  }
  if (pending_commands_.empty() ? IsProbeDue(publisher_)
                                : pending_commands_.back().type == PendingCommand::Type::kPublish) {
    SendRoleCheck();
  }
  for (MonitoredConnection* monitored : {&subscriber_, &publisher_}) {
    if (now_ - monitored->last_reply_time > kProbeInterval + kReplyTimeout) {
      status_.Update(absl::UnavailableError(
          absl::StrCat("Redis has not responded for ", absl::FormatDuration(kReplyTimeout))));
    }
    monitored->connection.Flush();
    status_.Update(monitored->connection.status());
  }
  return status_;
}

}  // namespace subgate::bridges::redis
