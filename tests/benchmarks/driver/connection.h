// The interface between a workload and a messaging system. Each client implements it.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace subgate::bench {

// Prints `reason` and exits with status 1, so that no partial result is reported.
[[noreturn]] void Fail(std::string_view reason);

// Receives a message's payload, on a thread of the client, one call at a time for each connection.
using Handler = std::function<void(std::string_view data)>;

// One TCP connection, used in one role. Every error ends the run, and so does an operation that the
// system lacks. Handlers must outlive the connection, and may call Request and PublishStored.
class Connection {
 public:
  virtual ~Connection() = default;

  // May buffer the message until Flush().
  virtual void Publish(std::string_view subject, std::string_view data) = 0;
  // Sends the buffered messages. Those that a handler buffers are sent automatically.
  virtual void Flush() {}

  // Returns once the server has confirmed. Patterns use `*` and `>`, in the last token only.
  virtual void Subscribe(std::span<const std::string> patterns, std::string_view queue_group,
                         const Handler& handler) = 0;
  virtual void Unsubscribe() { Fail("this client cannot unsubscribe"); }

  // Replies to each request on `subject` with its own payload.
  virtual void StartEchoResponder(const std::string& /*subject*/) {
    Fail("this client cannot respond");
  }
  // Call it once, before the first Request.
  virtual void SetReplyHandler(const Handler& /*handler*/) { Fail("this client cannot request"); }
  virtual void Request(std::string_view /*subject*/, std::string_view /*data*/) {}

  // Makes the server keep what is stored on `subject` until it is acknowledged.
  virtual void CreateDurable(const std::string& /*subject*/) { Fail("this client cannot store"); }
  // Call it once, before the first PublishStored. `handler` receives an empty payload for each
  // confirmation.
  virtual void SetStoredHandler(const Handler& /*handler*/) {}
  // `id` is for de-duplication, unless it is empty.
  virtual void PublishStored(std::string_view /*subject*/, std::string_view /*data*/,
                             std::string_view /*id*/) {}
  // Receives the durable's messages, and acknowledges each after `handler` returns.
  virtual void Consume(const std::string& /*subject*/, const Handler& /*handler*/) {}
  // Asks the server how many of the durable's messages are unacknowledged.
  virtual uint64_t GetBacklogCount(const std::string& /*subject*/) { return 0; }
};

struct Endpoint {
  int port = 0;            // Of 127.0.0.1.
  std::string ca_file;     // If set, TLS. Not for the stubs.
  std::string token_file;  // Only for the library.
  // For NATS and Redis: one thread reads all connections, and polls briefly before it sleeps,
  // as the library does.
  bool busy_poll = false;
  std::string unix_socket;  // Only for the library, instead of the port.
  size_t channels = 1;      // Only for unary publishes, which rotate over this many connections.
  // These two are only for the library and NATS.
  std::vector<std::pair<std::string, std::string>> headers;  // Of each Publish.
  bool nack_first = false;  // Consume() nacks each message once, without calling the handler.
};

std::unique_ptr<Connection> ConnectLibrary(const Endpoint& endpoint);
// Generated stubs that publish one message a stream write.
std::unique_ptr<Connection> ConnectStreamStubs(const Endpoint& endpoint);
// Generated stubs that make a unary call for each publish or request.
std::unique_ptr<Connection> ConnectUnaryStubs(const Endpoint& endpoint);
std::unique_ptr<Connection> ConnectNats(const Endpoint& endpoint);
// nats.c, with its defaults except that there is no limit on a subscriber's pending messages.
std::unique_ptr<Connection> ConnectNatsC(const Endpoint& endpoint);
std::unique_ptr<Connection> ConnectRedis(const Endpoint& endpoint);
// These two only publish, and subscribe to one subject.
std::unique_ptr<Connection> ConnectHiredis(const Endpoint& endpoint);
std::unique_ptr<Connection> ConnectKafka(const Endpoint& endpoint);

}  // namespace subgate::bench
