#include "server/net/server_connection.h"

#include <algorithm>
#include <boost/asio/write.hpp>
#include <boost/beast/http/status.hpp>
#include <chrono>
#include <tuple>
#include <utility>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "server/net/http_date.h"
#include "server/net/tls_verification.h"
#include "server/util/check.h"
#include "wire/error.h"
#include "wire/text.h"

namespace subgate::http {
namespace {

namespace asio = boost::asio;
using asio::ip::tcp;
using boost::system::error_code;

constexpr size_t kHeaderReadSize = 2 << 10;
constexpr size_t kBodyReadSize = 16 << 10;
// Smaller buffers are not accounted for or discarded, since `max_connections` bounds their total.
constexpr size_t kMinAccountedBytes = 16 << 10;

// Returns the value of the Date header, which each thread formats once per second.
const std::string& GetCurrentDate() {
  thread_local int64_t formatted_second = 0;
  thread_local std::string date;
  const absl::Time now = absl::Now();
  if (absl::ToUnixSeconds(now) != formatted_second) {
    formatted_second = absl::ToUnixSeconds(now);
    date = absl::FormatTime(kHttpDateFormat, now, absl::UTCTimeZone());
  }
  return date;
}

std::string SerializeResponse(const Response& response, bool include_body, bool keep_alive) {
  namespace beast = boost::beast::http;
  const std::string reason(beast::obsolete_reason(beast::int_to_status(response.status)));
  std::string text = absl::StrCat("HTTP/1.1 ", response.status, " ", reason, "\r\n");
  for (const auto& [name, value] : response.headers) {
    if (IsHeaderValue(value)) absl::StrAppend(&text, name, ": ", value, "\r\n");
  }
  const bool allows_body = response.status != 204 && response.status != 304;
  if (allows_body) absl::StrAppend(&text, "Content-Length: ", response.body.size(), "\r\n");
  absl::StrAppend(&text, "Date: ", GetCurrentDate(),
                  "\r\nX-Content-Type-Options: nosniff\r\nConnection: ",
                  keep_alive ? "keep-alive" : "close", "\r\n\r\n");
  if (include_body && allows_body) text += response.body;
  return text;
}

bool ExpectsContinue(const Request& request) {
  const std::string_view expectation = FindHeader(request.headers, "Expect").value_or("");
  return !request.is_http_1_0 && absl::EqualsIgnoreCase(wire::ToAbsl(expectation), "100-continue");
}

}  // namespace

ConnectionTable::ConnectionTable(ServerOptions options, RequestHandler handler, Executor executor)
    : options_(std::move(options)), handler_(std::move(handler)), executor_(std::move(executor)) {}

ConnectionTable::~ConnectionTable() {
  while (!connections_.empty()) connections_.front()->Close();
  SUBGATE_CHECK(buffered_bytes_ == 0);
}

void ConnectionTable::Add(tcp::socket socket) {
  if (connections_.size() >= options_.max_connections && !EvictConnection()) return;
  connections_.push_back(std::make_shared<ServerConnection>(std::move(socket), *this));
  connections_.back()->Start(std::prev(connections_.end()));
}

// If most connections have never completed a request, one of those is closed, so that a flood of
// them leaves the established clients connected.
bool ConnectionTable::EvictConnection() {
  const auto is_unused = [](const auto& connection) { return !connection->has_served_request(); };
  const bool is_flooded =
      2 * std::ranges::count_if(connections_, is_unused) > std::ssize(connections_);
  const auto evicted =
      is_flooded ? std::ranges::find_if(connections_, is_unused)
                 : std::ranges::find_if_not(connections_, &ServerConnection::is_in_handler);
  if (evicted == connections_.end()) return false;
  (*evicted)->Close();
  return true;
}

void ConnectionTable::MarkActive(List::iterator position) {
  connections_.splice(connections_.end(), connections_, position);
}

void ConnectionTable::UpdateBufferedBytes(size_t old_bytes, size_t new_bytes) {
  buffered_bytes_ = buffered_bytes_ - old_bytes + new_bytes;
  if (options_.memory_budget == nullptr) return;
  options_.memory_budget->Refund(old_bytes);
  options_.memory_budget->Charge(new_bytes);
}

void ConnectionTable::EnforceBufferLimit(const ServerConnection& current) {
  for (const bool include_authenticated : {false, true}) {
    auto next = connections_.begin();
    while (next != connections_.end()) {
      if (buffered_bytes_ <= std::max(options_.max_buffered_bytes, current.buffered_bytes()))
        return;
      ServerConnection& connection = **next;
      ++next;
      if (connection.buffered_bytes() == 0) continue;
      if (include_authenticated || !connection.is_authenticated()) connection.DiscardBuffers();
    }
  }
}

ServerConnection::ServerConnection(tcp::socket socket, ConnectionTable& table)
    : socket_(std::move(socket)), timer_(socket_.get_executor()), table_(table) {}

void ServerConnection::Continuation::operator()(error_code error, size_t transferred_bytes) const {
  if (error) connection->Close();
  if (connection->state_ != State::kClosed) (*connection.*step)(transferred_bytes);
}

void ServerConnection::Start(ConnectionTable::List::iterator position) {
  position_ = position;
  error_code ignored;
  peer_ = socket_.remote_endpoint(ignored).address().to_string();
  std::ignore = socket_.set_option(tcp::no_delay(true), ignored);
  if (!table_.options().tls) return AwaitRequest(0);
  tls_ = std::make_unique<TlsStream>(socket_, SSL_new(table_.options().tls().get()));
  SetTimeout(table_.options().timeout);
  tls_->async_handshake(asio::ssl::stream_base::server,
                        Continuation{shared_from_this(), &ServerConnection::OnHandshake});
}

void ServerConnection::Close() {
  if (state_ == State::kClosed) return;
  state_ = State::kClosed;
  error_code ignored;
  std::ignore = socket_.close(ignored);
  timer_.cancel();
  SetBufferedBytes(0);
  table_.Remove(position_);
}

void ServerConnection::DiscardBuffers() {
  if (state_ != State::kReading) return Close();
  state_ = State::kDiscarded;
  parser_.reset();
  SetBufferedBytes(0);
}

void ServerConnection::OnHandshake(size_t) {
  certificate_names_ = GetPeerCertificateNames(tls_->native_handle());
  AwaitRequest(0);
}

void ServerConnection::AwaitRequest(size_t) {
  state_ = State::kIdle;
  authenticated_ = false;
  std::string().swap(output_);
  SetBufferedBytes(0);
  const bool has_pipelined_request = input_.size() > 0;
  if (has_pipelined_request) return OnRead(0);
  SetTimeout(table_.options().idle_timeout);
  Read();
}

void ServerConnection::Read() {
  const bool reads_body = parser_ && parser_->is_header_done();
  const auto buffer = input_.prepare(reads_body ? kBodyReadSize : kHeaderReadSize);
  Continuation continuation{shared_from_this(), &ServerConnection::OnRead};
  if (tls_ != nullptr) return tls_->async_read_some(buffer, std::move(continuation));
  socket_.async_read_some(buffer, std::move(continuation));
}

void ServerConnection::OnRead(size_t size) {
  const ServerOptions& options = table_.options();
  input_.commit(size);
  table_.MarkActive(position_);
  if (state_ == State::kDiscarded) {
    return Reject(MakeErrorResponse(
        wire::Error(wire::Reason::kMemoryBudget,
                    "incomplete HTTP requests reached their share of --memory-budget, and this "
                    "one was discarded; send it again")));
  }
  if (state_ == State::kIdle) {
    state_ = State::kReading;
    parser_.emplace(options.max_header_bytes, options.max_body_bytes);
    SetTimeout(options.timeout);
  }

  const bool had_headers = parser_->is_header_done();
  const std::expected<size_t, Response> consumed =
      parser_->Parse({static_cast<const char*>(input_.data().data()), input_.size()});
  if (!consumed) return Reject(consumed.error());
  input_.consume(*consumed);
  const bool completed_headers = !had_headers && parser_->is_header_done();
  if (completed_headers && !AdmitRequest()) return;
  if (parser_->is_done()) return DispatchRequest();

  SetBufferedBytes(parser_->GetBufferedBytes());
  table_.EnforceBufferLimit(*this);
  if (state_ == State::kDiscarded) return OnRead(0);
  if (!completed_headers) return Read();
  SetTimeout(options.timeout);
  if (!ExpectsContinue(parser_->request())) return OnRead(0);
  Write("HTTP/1.1 100 Continue\r\n\r\n", &ServerConnection::OnContinueWritten);
}

bool ServerConnection::AdmitRequest() {
  Request& request = parser_->request();
  request.peer = peer_;
  request.certificate_names = certificate_names_;
  const std::expected<void, Response> valid = parser_->ValidateHeaders();
  Admission admission;
  if (!parser_->is_done() && table_.options().admit_request) {
    admission = table_.options().admit_request(request);
  }
  authenticated_ = admission.authenticated;
  if (!admission.rejection && !valid) admission.rejection = valid.error();
  if (admission.rejection) Reject(*admission.rejection);
  return !admission.rejection;
}

void ServerConnection::DispatchRequest() {
  const bool keep_alive = parser_->keep_alive();
  std::expected<Request, Response> request = parser_->ReleaseRequest();
  if (!request) return Reject(request.error());
  parser_.reset();
  // The handler charges the memory budget for what it keeps of the request.
  SetBufferedBytes(0);
  state_ = State::kInHandler;
  has_served_request_ = true;
  Responder respond = [weak = weak_from_this(), executor = table_.executor(), keep_alive,
                       include_body = request->method != "HEAD"](const Response& response) {
    std::string serialized = SerializeResponse(response, include_body, keep_alive);
    executor([weak, keep_alive, serialized = std::move(serialized)]() mutable {
      const std::shared_ptr<ServerConnection> connection = weak.lock();
      if (connection == nullptr || !connection->is_in_handler()) return;
      connection->WriteResponse(std::move(serialized), keep_alive);
    });
  };
  table_.handler()(*std::move(request), std::move(respond));
}

void ServerConnection::Reject(const Response& response) {
  parser_.reset();
  WriteResponse(SerializeResponse(response, /*include_body=*/true, /*keep_alive=*/false), false);
}

void ServerConnection::WriteResponse(std::string serialized, bool keep_alive) {
  state_ = State::kWriting;
  table_.MarkActive(position_);
  SetTimeout(table_.options().timeout);
  SetBufferedBytes(serialized.size());
  Write(std::move(serialized),
        keep_alive ? &ServerConnection::AwaitRequest : &ServerConnection::DrainInput);
  table_.EnforceBufferLimit(*this);
}

void ServerConnection::Write(std::string bytes, Step next) {
  output_ = std::move(bytes);
  Continuation continuation{shared_from_this(), next};
  if (tls_ != nullptr)
    return asio::async_write(*tls_, asio::buffer(output_), std::move(continuation));
  asio::async_write(socket_, asio::buffer(output_), std::move(continuation));
}

// Discards input until the client closes the connection or the timeout expires. Closing a socket
// with unread input would reset the connection, and the client could lose the response.
void ServerConnection::DrainInput(size_t) {
  std::string().swap(output_);
  SetBufferedBytes(0);
  error_code ignored;
  std::ignore = socket_.shutdown(tcp::socket::shutdown_send, ignored);
  input_.clear();
  socket_.async_read_some(input_.prepare(kBodyReadSize),
                          Continuation{shared_from_this(), &ServerConnection::DrainInput});
}

void ServerConnection::SetTimeout(absl::Duration timeout) {
  timer_.expires_after(absl::ToChronoNanoseconds(timeout));
  timer_.async_wait([self = shared_from_this()](error_code error) {
    // A wait that had already completed is not cancelled when the timer is set again.
    const bool expired = !error && self->timer_.expiry() <= std::chrono::steady_clock::now();
    if (expired && !self->is_in_handler()) self->Close();
  });
}

void ServerConnection::SetBufferedBytes(size_t bytes) {
  const size_t accounted_bytes = bytes < kMinAccountedBytes ? 0 : bytes;
  if (accounted_bytes == buffered_bytes_) return;
  table_.UpdateBufferedBytes(buffered_bytes_, accounted_bytes);
  buffered_bytes_ = accounted_bytes;
}

}  // namespace subgate::http
