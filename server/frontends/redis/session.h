// A bridge's two connections to one Redis server, from their opening until either fails.
#pragma once

#include <deque>
#include <optional>
#include <set>
#include <string>
#include <string_view>

#include "absl/container/flat_hash_map.h"
#include "absl/functional/function_ref.h"
#include "server/frontends/bridge/worker.h"
#include "server/frontends/redis/connection.h"
#include "server/net/listen_address.h"

namespace subgate::bridges::redis {

// One connection subscribes and the other publishes. Use it only on the worker's thread.
//
// Echoes: Redis delivers the session's own messages to its subscriber, unmarked. The session counts
// what it has published by hash, and discards that many equal messages. If another client's equal
// message arrives first, it is discarded instead, with the same result.
//
// Replicas: a replica accepts PUBLISH but does not forward it to its primary. So each group of
// PUBLISH commands is followed by a role check (HELLO, which every ACL permits), and counts as
// forwarded only if the server is still a primary.
class Session {
 public:
  // `subscription` is the channel, or the pattern that matched it.
  using MessageCallback = absl::FunctionRef<void(
      std::string_view subscription, std::string_view channel, std::string_view payload)>;

  // Starts to connect, authenticate and subscribe. With `requires_primary`, the session fails once
  // the server is a replica.
  Session(Worker& worker, const RedisUrl& url, const std::set<std::string>& subscriptions,
          bool requires_primary);
  // Counts the unconfirmed messages as lost.
  ~Session();

  // True once Redis has accepted the credentials and the subscriptions, and has the required role.
  bool ready() const { return subscriber_.handshake_done && role_ == Role::kAccepted; }
  bool has_capacity() const;
  bool idle() const { return pending_commands_.empty(); }
  // Set if the session failed because the server is a replica, and the server named its primary.
  const std::optional<TcpAddress>& primary_address() const { return primary_address_; }

  // Returns true if the role was checked in the last few milliseconds. Otherwise starts a check,
  // whose reply wakes the worker. Call it before Publish().
  bool VerifyRole();
  // `echo_count` is the number of this session's subscriptions that match `channel`.
  void Publish(std::string_view channel, std::string_view payload, int echo_count);
  // Passes other clients' messages to `on_message` while `should_continue` returns true. Returns
  // true if it stopped at its limit per call. Call it first in each step.
  bool Receive(absl::FunctionRef<bool()> should_continue, MessageCallback on_message);
  // Handles the publisher's replies and sends the queued commands. An error ends the session.
  absl::Status Poll();

 private:
  enum class Role : uint8_t { kUnknown, kAccepted, kReplica };
  struct MonitoredConnection {
    Connection connection;
    absl::Time last_probe_time;
    absl::Time last_reply_time;
    bool handshake_done = false;
  };
  // A command on the publisher's connection that has no reply yet.
  struct PendingCommand {
    enum class Type : uint8_t { kPublish, kRoleCheck, kPrimaryLookup };
    Type type;
    uint32_t size = 0;
    int echo_count = 0;
    size_t message_hash = 0;
  };

  // Handles a reply to AUTH, SUBSCRIBE, PSUBSCRIBE or PING.
  void HandleControlReply(MonitoredConnection& monitored, const redisReply& reply);
  void HandlePublisherReply(const redisReply& reply);
  void SendRoleCheck();
  void HandleRoleCheckReply(const redisReply& reply);
  void HandlePrimaryLookupReply(const redisReply& reply);
  // Returns true, and expects one echo fewer, if the message equals an expected echo.
  bool ConsumeEcho(std::string_view channel, std::string_view payload);
  void RemoveExpectedEchoes(size_t message_hash, int count);
  bool IsProbeDue(const MonitoredConnection& monitored) const;

  Worker& worker_;
  const bool requires_primary_;
  absl::Time now_;  // The time of the last Receive().
  absl::Status status_;
  MonitoredConnection subscriber_;
  MonitoredConnection publisher_;

  std::deque<PendingCommand> pending_commands_;
  size_t pending_bytes_ = 0;
  absl::flat_hash_map<size_t, int> expected_echoes_;  // By hash of channel and payload.

  Role role_ = Role::kUnknown;
  absl::Time role_check_time_ = absl::InfinitePast();
  int64_t unverified_count_ = 0;  // Messages that Redis accepted since the last role check.
  std::optional<TcpAddress> primary_address_;
};

}  // namespace subgate::bridges::redis
