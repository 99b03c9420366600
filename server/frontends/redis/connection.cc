#include "server/frontends/redis/connection.h"

#include <boost/asio/connect.hpp>
#include <boost/asio/io_context.hpp>
#include <boost/asio/ip/tcp.hpp>
#include <boost/asio/ssl/context.hpp>
#include <boost/asio/ssl/stream.hpp>
#include <boost/asio/write.hpp>
#include <charconv>
#include <optional>
#include <thread>
#include <tuple>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "server/net/tls_verification.h"
#include "wire/text.h"

namespace subgate::bridges::redis {
namespace {

namespace asio = boost::asio;
using asio::ip::tcp;
using boost::system::error_code;

constexpr size_t kReadBytes = 256 << 10;
// hiredis moves its unparsed input after each parsed kilobyte, so it is fed in small chunks.
constexpr size_t kFeedBytes = 4 << 10;

// The files are read for each connection, so renewed certificates take effect.
absl::Status ConfigureTls(const Options& options, asio::ssl::context& tls) {
  SSL_CTX_set_min_proto_version(tls.native_handle(), TLS1_2_VERSION);
  tls.set_verify_mode(asio::ssl::verify_peer);
  // Without a callback, OpenSSL prompts on the terminal for the password of an encrypted key.
  SSL_CTX_set_default_passwd_cb(tls.native_handle(), [](char*, int, int, void*) { return 0; });
  error_code error;
  const auto make_error = [&](const std::string& path) {
    return absl::InvalidArgumentError(
        absl::StrCat("cannot use ", wire::Quote(path), " for TLS: ", error.message()));
  };
  if (options.tls_ca.empty()) {
    std::ignore = tls.set_default_verify_paths(error);
  } else if (tls.load_verify_file(options.tls_ca, error)) {
    return make_error(options.tls_ca);
  }
  if (options.tls_cert.empty()) return absl::OkStatus();
  if (tls.use_certificate_chain_file(options.tls_cert, error)) return make_error(options.tls_cert);
  if (tls.use_private_key_file(options.tls_key, asio::ssl::context::pem, error)) {
    return make_error(options.tls_key);
  }
  return absl::OkStatus();
}

void AppendLengthPrefix(char type, size_t count, std::string& output) {
  char text[24] = {type};
  char* end = std::to_chars(text + 1, text + sizeof text - 2, count).ptr;
  *end++ = '\r';
  *end++ = '\n';
  output.append(text, static_cast<size_t>(end - text));
}

absl::StatusOr<tcp::resolver::results_type> ResolveHost(const std::string& host, uint16_t port) {
  asio::io_context context;
  error_code error;
  auto endpoints = tcp::resolver(context).resolve(host, std::to_string(port),
                                                  tcp::resolver::numeric_service, error);
  if (error) return absl::UnavailableError("cannot resolve " + host + ": " + error.message());
  return endpoints;
}

}  // namespace

// Pending asynchronous operations own a reference, which keeps their buffers alive.
class Connection::Socket : public std::enable_shared_from_this<Socket> {
 public:
  Socket(EventLoop& loop, Waker waker)
      : waker_(std::move(waker)),
        executor_(loop.executor()),
        tcp_(loop.context()),
        input_(kReadBytes) {}

  void Open(const RedisUrl& url, const Options& options) {
    if (url.tls) {
      asio::ssl::context context(asio::ssl::context::tls_client);
      absl::Status tls_status = ConfigureTls(options, context);
      tls_status.Update(
          http::RequirePeerHost(tls_.emplace(tcp_, context).native_handle(), url.host));
      if (!tls_status.ok()) return Close(tls_status);
    }
    // getaddrinfo() cannot be cancelled, and Asio's asynchronous resolver waits for it at shutdown.
    std::thread([weak = weak_from_this(), executor = executor_, host = url.host, port = url.port] {
      executor([weak, endpoints = ResolveHost(host, port)] {
        if (const auto self = weak.lock(); self && self->status_.ok()) self->Connect(endpoints);
      });
    }).detach();
  }

  void Close(const absl::Status& reason) {
    status_.Update(reason);
    error_code ignored;
    std::ignore = tcp_.close(ignored);
    waker_();
  }
  const absl::Status& status() const { return status_; }

  // Starts writing `bytes` and clears it. Does nothing while connecting or during another write.
  void Write(std::string& bytes) {
    if (!open_ || !output_.empty() || bytes.empty() || !status_.ok()) return;
    output_.swap(bytes);
    const auto on_complete = WrapHandler([this](error_code error, size_t) {
      output_.clear();
      if (error) HandleIoError(error);
    });
    tls_ ? asio::async_write(*tls_, asio::buffer(output_), on_complete)
         : asio::async_write(tcp_, asio::buffer(output_), on_complete);
  }

  // Returns up to `size` received bytes. If there are none, starts a read.
  std::string_view Read(size_t size) {
    const std::string_view chunk = unread_.substr(0, size);
    unread_.remove_prefix(chunk.size());
    if (!chunk.empty() || !open_ || !status_.ok() || reading_) return chunk;
    reading_ = true;
    const auto on_complete = WrapHandler([this](error_code error, size_t count) {
      reading_ = false;
      unread_ = {input_.data(), count};
      if (error) HandleIoError(error);
    });
    tls_ ? tls_->async_read_some(asio::buffer(input_), on_complete)
         : tcp_.async_read_some(asio::buffer(input_), on_complete);
    return chunk;
  }

 private:
  using Handler = std::function<void(error_code, size_t)>;

  // Returns a handler that runs `handler` and calls the waker, unless the socket is closed.
  Handler WrapHandler(Handler handler) {
    return
        [self = shared_from_this(), handler = std::move(handler)](error_code error, size_t size) {
          if (!self->status_.ok()) return;
          handler(error, size);
          self->waker_();
        };
  }

  void Connect(const absl::StatusOr<tcp::resolver::results_type>& endpoints) {
    if (!endpoints.ok()) return Close(endpoints.status());
    const Handler on_connect =
        WrapHandler([this](error_code error, size_t) { OnConnected(error); });
    asio::async_connect(tcp_, *endpoints, [on_connect](error_code error, const tcp::endpoint&) {
      on_connect(error, 0);
    });
  }

  void OnConnected(error_code error) {
    if (error) return Close(absl::UnavailableError("cannot connect: " + error.message()));
    std::ignore = tcp_.set_option(tcp::no_delay(true), error);
    open_ = !tls_;
    if (open_) return;
    const Handler on_handshake = WrapHandler([this](error_code handshake_error, size_t) {
      open_ = !handshake_error;
      if (handshake_error)
        Close(http::MakeHandshakeError(tls_->native_handle(), handshake_error.message()));
    });
    tls_->async_handshake(
        asio::ssl::stream_base::client,
        [on_handshake](error_code handshake_error) { on_handshake(handshake_error, 0); });
  }

  void HandleIoError(error_code error) {
    Close(absl::UnavailableError(error == asio::error::eof
                                     ? "Redis closed the connection"
                                     : "the connection failed: " + error.message()));
  }

  const Waker waker_;
  const Executor executor_;
  tcp::socket tcp_;
  std::optional<asio::ssl::stream<tcp::socket&>> tls_;
  absl::Status status_;
  bool open_ = false;
  bool reading_ = false;
  std::vector<char> input_;
  std::string_view unread_;  // Points into `input_`.
  std::string output_;       // Empty unless a write is in progress.
};

Connection::Connection(EventLoop& loop, const RedisUrl& url, const Options& options,
                       size_t max_reply_bytes, Waker waker)
    : socket_(std::make_shared<Socket>(loop, std::move(waker))),
      reader_(redisReaderCreate(), redisReaderFree),
      max_reply_bytes_(max_reply_bytes) {
  socket_->Open(url, options);
}

Connection::~Connection() { socket_->Close(absl::CancelledError()); }

const absl::Status& Connection::status() const { return socket_->status(); }

void Connection::Send(std::initializer_list<std::string_view> arguments) {
  AppendLengthPrefix('*', arguments.size(), queued_commands_);
  for (const std::string_view argument : arguments) {
    AppendLengthPrefix('$', argument.size(), queued_commands_);
    queued_commands_.append(argument).append("\r\n");
  }
}

void Connection::Flush() { socket_->Write(queued_commands_); }

Reply Connection::ReadReply() {
  while (true) {
    void* reply = nullptr;
    if (redisReaderGetReply(reader_.get(), &reply) != REDIS_OK) {
      socket_->Close(absl::UnavailableError(
          absl::StrCat("the server's reply is not valid RESP: ", reader_->errstr)));
      return nullptr;
    }
    if (reply != nullptr) return Reply(static_cast<redisReply*>(reply));
    if (reader_->len > max_reply_bytes_) {
      socket_->Close(absl::ResourceExhaustedError(absl::StrCat(
          "Redis sent a message of over ", max_reply_bytes_, " bytes; publish smaller ones")));
      return nullptr;
    }
    const std::string_view bytes = socket_->Read(kFeedBytes);
    if (bytes.empty()) return nullptr;
    redisReaderFeed(reader_.get(), bytes.data(), bytes.size());
  }
}

}  // namespace subgate::bridges::redis
