#include "server/net/server.h"

#include <arpa/inet.h>
#include <gmock/gmock.h>
#include <sys/socket.h>
#include <unistd.h>

#include <array>
#include <future>
#include <optional>

#include "absl/time/clock.h"
#include "server/net/http_date.h"

namespace subgate::http {
namespace {

using testing::AllOf;
using testing::EndsWith;
using testing::HasSubstr;
using testing::Not;
using testing::StartsWith;

// A client that sends arbitrary bytes.
class RawClient {
 public:
  explicit RawClient(const Server& server) : socket_(socket(AF_INET, SOCK_STREAM, 0)) {
    const std::string& address = server.address();
    const sockaddr_in peer{.sin_family = AF_INET,
                           .sin_port = htons(std::stoi(address.substr(address.find(':') + 1))),
                           .sin_addr = {htonl(INADDR_LOOPBACK)}};
    EXPECT_EQ(connect(socket_, reinterpret_cast<const sockaddr*>(&peer), sizeof peer), 0);
  }
  ~RawClient() { close(socket_); }

  void Send(std::string_view bytes) const {
    EXPECT_EQ(send(socket_, bytes.data(), bytes.size(), MSG_NOSIGNAL), bytes.size());
  }
  // Reads until the text ends with `end`, or until the server closes.
  std::string Read(std::string_view end = {}) const {
    std::string text;
    std::array<char, 4096> chunk{};
    while (end.empty() || !text.ends_with(end)) {
      const ssize_t size = read(socket_, chunk.data(), chunk.size());
      if (size <= 0) break;
      text.append(chunk.data(), size);
    }
    return text;
  }

 private:
  int socket_;
};

class ServerTest : public testing::Test {
 protected:
  static void EchoRequest(const Request& request, const Responder& respond) {
    respond({.headers = {{"Echo", std::string(FindHeader(request.headers, "tag").value_or(""))},
                         {"Split", "a\r\nInjected: b"}},
             .body = request.method + "|" + request.path + "|" + request.query + "|" +
                     request.body + "|"});
  }
  std::unique_ptr<Server> StartServer(ServerOptions options = {},
                                      RequestHandler handler = EchoRequest) {
    options.listen = "127.0.0.1:0";
    return Server::Start(options, loop_, std::move(handler)).value();
  }
  std::string SendRawRequest(std::string_view request, const ServerOptions& options = {}) {
    const auto server = StartServer(options);
    const RawClient client(*server);
    client.Send(request);
    return client.Read();
  }

  EventLoop loop_;
};

TEST_F(ServerTest, RespondsToPipelinedRequestsInOrder) {
  EXPECT_THAT(
      SendRawRequest("GET /a?b=c HTTP/1.1\r\nTAG: one\r\n\r\n"
                     "POST /d HTTP/1.1\r\nTransfer-Encoding: chunked\r\nConnection: close\r\n\r\n"
                     "2\r\nhi\r\n0\r\n\r\n"),
      AllOf(StartsWith("HTTP/1.1 200 OK"), HasSubstr("Echo: one"), HasSubstr("GET|/a|b=c||"),
            EndsWith("POST|/d||hi|"), Not(HasSubstr("Injected"))));
}

TEST_F(ServerTest, HeadResponseHasLengthAndNoBody) {
  EXPECT_THAT(SendRawRequest("HEAD / HTTP/1.0\r\n\r\n"),
              AllOf(HasSubstr("Content-Length: 9"), EndsWith("\r\n\r\n")));
}

TEST_F(ServerTest, Sends100Continue) {
  const auto server = StartServer();
  const RawClient client(*server);
  client.Send("POST / HTTP/1.1\r\nExpect: 100-continue\r\nContent-Length: 2\r\n\r\n");
  EXPECT_THAT(client.Read("\r\n\r\n"), StartsWith("HTTP/1.1 100"));
  client.Send("hi");
  EXPECT_THAT(client.Read("|hi|"), StartsWith("HTTP/1.1 200"));
}

TEST_F(ServerTest, RejectsOversizedAndMalformedRequests) {
  EXPECT_THAT(
      SendRawRequest("POST / HTTP/1.1\r\nContent-Length: 11\r\n\r\n", {.max_body_bytes = 10}),
      AllOf(StartsWith("HTTP/1.1 413"), HasSubstr("limit of 10 bytes")));
  EXPECT_THAT(SendRawRequest("GET / HTTP/1.1\r\nA: " + std::string(20'000, 'a') + "\r\n\r\n"),
              StartsWith("HTTP/1.1 431"));
  EXPECT_THAT(SendRawRequest("\x16\x03\x01 hello\r\n\r\n"), StartsWith("HTTP/1.1 400"));
}

TEST_F(ServerTest, ClosesConnectionWhenRequestTimesOut) {
  const ServerOptions options{.timeout = absl::Milliseconds(50)};
  EXPECT_EQ(SendRawRequest("GET / HTT", options), "");
  EXPECT_EQ(SendRawRequest("POST / HTTP/1.1\r\nContent-Length: 2\r\n\r\nh", options), "");
}

TEST_F(ServerTest, NewConnectionEvictsIdleConnection) {
  const auto server = StartServer({.max_connections = 1});
  const RawClient idle(*server);
  const RawClient active(*server);
  active.Send("GET / HTTP/1.0\r\n\r\n");
  EXPECT_THAT(active.Read(), StartsWith("HTTP/1.1 200"));
  EXPECT_EQ(idle.Read(), "");
}

TEST_F(ServerTest, IgnoresResponseAfterDestruction) {
  std::promise<Responder> saved_responder;
  auto server = StartServer(
      {}, [&](const Request&, const Responder& respond) { saved_responder.set_value(respond); });
  const RawClient client(*server);
  client.Send("GET / HTTP/1.1\r\n\r\n");
  const Responder respond = saved_responder.get_future().get();
  server.reset();
  respond({});
  EXPECT_EQ(client.Read(), "");
}

TEST_F(ServerTest, ListenErrorNamesAddressAndCause) {
  const auto first = StartServer();
  EXPECT_TRUE(first->is_loopback());
  EXPECT_THAT(Server::Start({.listen = first->address()}, loop_, EchoRequest).status().ToString(),
              AllOf(HasSubstr(first->address()), HasSubstr("Address already in use")));
  EXPECT_THAT(Server::Start({.listen = "9000"}, loop_, EchoRequest).status().ToString(),
              HasSubstr("HOST:PORT"));
}

TEST_F(ServerTest, AcceptsAbsoluteFormTarget) {
  EXPECT_THAT(SendRawRequest("GET HTTP://a.test:81/b?c HTTP/1.0\r\n\r\n"), EndsWith("GET|/b|c||"));
  EXPECT_THAT(SendRawRequest("GET http://a.test?c HTTP/1.0\r\n\r\n"), EndsWith("GET|/|c||"));

  const auto server = StartServer({}, [](const Request& request, const Responder& respond) {
    respond({.body = std::string(FindHeader(request.headers, "Host").value())});
  });
  const RawClient client(*server);
  client.Send("GET http://a.test:81/ HTTP/1.0\r\nHost: localhost\r\n\r\n");
  EXPECT_THAT(client.Read(), EndsWith("\r\n\r\na.test:81"));
}

TEST_F(ServerTest, ResponseHasCurrentDate) {
  const absl::Time start = absl::Now() - absl::Seconds(1);
  const std::string response = SendRawRequest("GET / HTTP/1.0\r\n\r\n");
  const size_t index = response.find("Date: ") + 6;
  const std::optional<absl::Time> date =
      ParseHttpDate(response.substr(index, response.find('\r', index) - index));
  ASSERT_TRUE(date) << response;
  EXPECT_GE(*date, start);
  EXPECT_LE(*date, absl::Now());
}

TEST_F(ServerTest, LimitsChunkedRequests) {
  const std::string headers = "POST / HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n";
  EXPECT_THAT(SendRawRequest(headers + "b\r\n12345678901\r\n", {.max_body_bytes = 10}),
              StartsWith("HTTP/1.1 413"));
  EXPECT_THAT(SendRawRequest(headers + "1;" + std::string(40'000, 'a')),
              StartsWith("HTTP/1.1 431"));
  EXPECT_THAT(SendRawRequest("POST / HTTP/1.1\r\nTransfer-Encoding: gzip, chunked\r\n\r\n"),
              StartsWith("HTTP/1.1 501"));
}

TEST_F(ServerTest, FloodOfUnusedConnectionsKeepsEstablishedClient) {
  const auto server = StartServer({.max_connections = 3});
  const RawClient established(*server);
  established.Send("GET /first HTTP/1.1\r\n\r\n");
  EXPECT_THAT(established.Read("|||"), EndsWith("/first|||"));
  const RawClient evicted(*server);
  const RawClient second(*server);
  const RawClient third(*server);
  EXPECT_EQ(evicted.Read(), "");
  established.Send("GET /second HTTP/1.1\r\n\r\n");
  EXPECT_THAT(established.Read("|||"), EndsWith("/second|||"));
}

TEST_F(ServerTest, ClosesConnectionWhoseUnreadResponseExceedsBufferLimit) {
  constexpr size_t kResponseSize = 16 << 20;  // More than the socket buffers hold.
  MemoryBudget budget(kResponseSize);
  const auto server = StartServer({.max_buffered_bytes = kResponseSize, .memory_budget = &budget},
                                  [](const Request&, const Responder& respond) {
                                    respond({.body = std::string(kResponseSize, 'a')});
                                  });
  const RawClient stalled(*server);
  stalled.Send("GET / HTTP/1.0\r\n\r\n");
  stalled.Read("a");
  EXPECT_GT(budget.used(), kResponseSize);

  const RawClient reader(*server);
  reader.Send("GET / HTTP/1.0\r\n\r\n");
  EXPECT_GT(reader.Read().size(), kResponseSize);
  EXPECT_LT(stalled.Read().size(), kResponseSize - 4096);
  EXPECT_EQ(budget.used(), 0);
}

}  // namespace
}  // namespace subgate::http
