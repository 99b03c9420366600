#include "server/net/server.h"

#include <boost/asio/io_context.hpp>
#include <boost/asio/ip/tcp.hpp>
#include <boost/asio/steady_timer.hpp>
#include <chrono>
#include <tuple>
#include <utility>

#include "absl/strings/str_cat.h"
#include "server/net/listen_address.h"
#include "server/net/server_connection.h"
#include "server/util/rate_limited_log.h"
#include "wire/text.h"

namespace subgate::http {
namespace {

using boost::asio::ip::tcp;
using boost::system::error_code;

// Without a delay, accept() would spin while the process is out of descriptors.
constexpr std::chrono::milliseconds kAcceptRetryDelay(100);

// The accept loop. Its pending operation keeps it alive until after Close().
class Acceptor : public std::enable_shared_from_this<Acceptor> {
 public:
  Acceptor(tcp::acceptor acceptor, std::unique_ptr<ConnectionTable> connections)
      : acceptor_(std::move(acceptor)),
        retry_timer_(acceptor_.get_executor()),
        connections_(std::move(connections)) {}

  void AcceptNext() {
    acceptor_.async_accept([self = shared_from_this()](error_code error, tcp::socket socket) {
      if (!self->acceptor_.is_open()) return;
      if (error) return self->RetryAfterError(error);
      self->connections_->Add(std::move(socket));
      self->AcceptNext();
    });
  }

  void Close() {
    error_code ignored;
    std::ignore = acceptor_.close(ignored);
    connections_.reset();
  }

 private:
  void RetryAfterError(error_code error) {
    error_log_.Write(LogLevel::kWarning, "cannot accept HTTP connections: ", error.message());
    retry_timer_.expires_after(kAcceptRetryDelay);
    retry_timer_.async_wait([self = shared_from_this()](error_code) { self->AcceptNext(); });
  }

  tcp::acceptor acceptor_;
  boost::asio::steady_timer retry_timer_;
  std::unique_ptr<ConnectionTable> connections_;
  RateLimitedLog error_log_;
};

class AsioServer final : public Server {
 public:
  AsioServer(EventLoop& loop, tcp::acceptor acceptor, std::unique_ptr<ConnectionTable> connections)
      : loop_(loop) {
    const tcp::endpoint endpoint = acceptor.local_endpoint();
    address_ = TcpAddress{endpoint.address().to_string(), endpoint.port()}.ToString();
    is_loopback_ = endpoint.address().is_loopback();
    acceptor_ = std::make_shared<Acceptor>(std::move(acceptor), std::move(connections));
    loop_.Post([acceptor = acceptor_] { acceptor->AcceptNext(); });
  }

  ~AsioServer() override {
    loop_.RunAndWait([this] {
      acceptor_->Close();
      acceptor_.reset();
    });
  }

  const std::string& address() const override { return address_; }
  bool is_loopback() const override { return is_loopback_; }

 private:
  EventLoop& loop_;
  std::shared_ptr<Acceptor> acceptor_;
  std::string address_;
  bool is_loopback_;
};

// Prefers an IPv4 address, which is how most clients reach `localhost`. Throws on failure.
tcp::endpoint ResolveListenAddress(boost::asio::io_context& context, const TcpAddress& address) {
  const auto entries = tcp::resolver(context).resolve(address.host, std::to_string(address.port),
                                                      tcp::resolver::numeric_service);
  for (const auto& entry : entries) {
    if (entry.endpoint().address().is_v4()) return entry.endpoint();
  }
  return entries.begin()->endpoint();
}

}  // namespace

absl::StatusOr<std::unique_ptr<Server>> Server::Start(const ServerOptions& options, EventLoop& loop,
                                                      RequestHandler handler) {
  const std::string prefix = absl::StrCat("cannot listen on ", wire::Quote(options.listen), ": ");
  const std::optional<TcpAddress> address = ParseTcpAddress(options.listen);
  if (!address) {
    return absl::InvalidArgumentError(prefix + "expected HOST:PORT, such as 127.0.0.1:9000");
  }
  try {
    tcp::acceptor acceptor(loop.context(), ResolveListenAddress(loop.context(), *address));
    return std::make_unique<AsioServer>(
        loop, std::move(acceptor),
        std::make_unique<ConnectionTable>(options, std::move(handler), loop.executor()));
  } catch (const boost::system::system_error& error) {
    return absl::UnavailableError(prefix + error.code().message());
  }
}

}  // namespace subgate::http
