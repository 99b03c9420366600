// The connections of an HTTP server. Everything here runs on the server's event loop.
#pragma once

#include <boost/asio/ip/tcp.hpp>
#include <boost/asio/ssl/stream.hpp>
#include <boost/asio/steady_timer.hpp>
#include <boost/beast/core/flat_buffer.hpp>
#include <cstddef>
#include <cstdint>
#include <list>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "server/net/request_parser.h"
#include "server/net/server.h"

namespace subgate::http {

class ServerConnection;

// Owns the open connections, and enforces `max_connections` and `max_buffered_bytes` across them.
class ConnectionTable {
 public:
  using List = std::list<std::shared_ptr<ServerConnection>>;

  ConnectionTable(ServerOptions options, RequestHandler handler, Executor executor);
  // Closes all connections.
  ~ConnectionTable();

  // Serves `socket`, or closes it if the table is full and every connection is in the handler.
  void Add(boost::asio::ip::tcp::socket socket);

  // The remaining methods are for ServerConnection.
  const ServerOptions& options() const { return options_; }
  const RequestHandler& handler() const { return handler_; }
  const Executor& executor() const { return executor_; }
  void MarkActive(List::iterator position);
  void Remove(List::iterator position) { connections_.erase(position); }
  // Records that the buffers of one connection changed from `old_bytes` to `new_bytes`.
  void UpdateBufferedBytes(size_t old_bytes, size_t new_bytes);
  // Discards buffers until the total is within the limit, or only those of `current` remain.
  void EnforceBufferLimit(const ServerConnection& current);

 private:
  // Returns false if no connection can be closed.
  bool EvictConnection();

  const ServerOptions options_;
  const RequestHandler handler_;
  const Executor executor_;
  List connections_;  // The least recently active is first.
  size_t buffered_bytes_ = 0;
};

// Reads a request, waits for the handler, writes the response, and repeats.
class ServerConnection : public std::enable_shared_from_this<ServerConnection> {
 public:
  ServerConnection(boost::asio::ip::tcp::socket socket, ConnectionTable& table);

  // `position` is this connection's entry in the table.
  void Start(ConnectionTable::List::iterator position);
  // May destroy this connection.
  void Close();
  // Drops an incomplete request, which gets 429 when more of it arrives, or closes the connection
  // if it is writing. May destroy this connection.
  void DiscardBuffers();

  bool is_in_handler() const { return state_ == State::kInHandler; }
  bool is_authenticated() const { return authenticated_; }
  bool has_served_request() const { return has_served_request_; }
  size_t buffered_bytes() const { return buffered_bytes_; }

 private:
  enum class State : uint8_t { kIdle, kReading, kDiscarded, kInHandler, kWriting, kClosed };
  using Step = void (ServerConnection::*)(size_t transferred_bytes);
  using TlsStream = boost::asio::ssl::stream<boost::asio::ip::tcp::socket&>;

  // The completion handler of all I/O. It runs `step`, or closes the connection after an error.
  struct Continuation {
    std::shared_ptr<ServerConnection> connection;
    Step step;
    void operator()(boost::system::error_code error, size_t transferred_bytes = 0) const;
  };

  void OnHandshake(size_t);
  void AwaitRequest(size_t);
  void Read();
  void OnRead(size_t size);
  void OnContinueWritten(size_t) { OnRead(0); }
  // Returns true if the body may be read. Otherwise the request has been rejected.
  bool AdmitRequest();
  void DispatchRequest();
  void Reject(const Response& response);
  void WriteResponse(std::string serialized, bool keep_alive);
  void Write(std::string bytes, Step next);
  void DrainInput(size_t);
  void SetTimeout(absl::Duration timeout);
  void SetBufferedBytes(size_t bytes);

  boost::asio::ip::tcp::socket socket_;
  std::unique_ptr<TlsStream> tls_;
  boost::asio::steady_timer timer_;
  ConnectionTable& table_;  // Valid until the state is kClosed.
  ConnectionTable::List::iterator position_;
  std::string peer_;
  std::vector<std::string> certificate_names_;
  boost::beast::flat_buffer input_;
  std::optional<RequestParser> parser_;  // Set in the state kReading.
  std::string output_;
  size_t buffered_bytes_ = 0;  // As reported to the table.
  State state_ = State::kIdle;
  bool authenticated_ = false;  // Of the current request.
  bool has_served_request_ = false;
};

}  // namespace subgate::http
