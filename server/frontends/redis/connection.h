// One connection to Redis. hiredis only parses the replies. Asio does the I/O, because hiredis
// blocks in DNS lookups and has no TLS before version 1.0.
#pragma once

#include <hiredis/hiredis.h>

#include <initializer_list>
#include <memory>
#include <string>
#include <string_view>

#include "server/broker/subscription.h"
#include "server/frontends/bridge/options.h"
#include "server/util/event_loop.h"

namespace subgate::bridges::redis {

struct ReplyDeleter {
  void operator()(redisReply* reply) const { freeReplyObject(reply); }
};
using Reply = std::unique_ptr<redisReply, ReplyDeleter>;

inline std::string_view GetText(const redisReply& reply) { return {reply.str, reply.len}; }

// Use it only on the thread of `loop`. No call blocks. The destructor disconnects.
class Connection {
 public:
  // Starts to connect to `url`, with the TLS files of `options`. `waker` is called when an I/O
  // operation completes. A reply of more than `max_reply_bytes` closes the connection.
  Connection(EventLoop& loop, const RedisUrl& url, const Options& options, size_t max_reply_bytes,
             Waker waker);
  Connection(const Connection&) = delete;
  ~Connection();

  // Not OK once the connection is closed.
  const absl::Status& status() const;

  // Queues a command, which Flush() writes.
  void Send(std::initializer_list<std::string_view> arguments);
  void Flush();

  // Returns the next reply or pushed message, or null if none has arrived. The socket is read only
  // on demand, so not calling this applies backpressure.
  Reply ReadReply();

 private:
  class Socket;

  const std::shared_ptr<Socket> socket_;
  const std::unique_ptr<redisReader, void (*)(redisReader*)> reader_;
  const size_t max_reply_bytes_;
  std::string queued_commands_;
};

}  // namespace subgate::bridges::redis
