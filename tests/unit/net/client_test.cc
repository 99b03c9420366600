#include "server/net/client.h"

#include <gmock/gmock.h>

#include <atomic>
#include <future>
#include <vector>

#include "server/net/fetch.h"
#include "server/net/server.h"

namespace subgate::http {
namespace {

using testing::HasSubstr;

class ClientTest : public testing::Test {
 protected:
  ClientTest() { StartServer("127.0.0.1:0"); }
  ~ClientTest() override {
    loop_.RunAndWait([this] { client_ = nullptr; });
  }

  // /hang never responds, and /to?URL redirects.
  void StartServer(const std::string& address) {
    server_ = Server::Start({.listen = address}, loop_,
                            [this](Request request, const Responder& respond) {
                              ++request_count_;
                              if (request.path == "/to") {
                                respond({.status = 302, .headers = {{"Location", request.query}}});
                              } else if (request.path != "/hang") {
                                respond({.headers = std::move(request.headers), .body = "hello"});
                              }
                            })
                  .value();
  }
  void MakeClient(ClientOptions options, const std::vector<std::string>& allowed = {"127.0.0.1"}) {
    options.guard = AddressGuard::Create(allowed).value();
    client_ = Client::Create(options, loop_).value();
  }
  std::string MakeUrl(const std::string& path, const std::string& host = "127.0.0.1") const {
    return "http://" + host + server_->address().substr(server_->address().find(':')) + path;
  }
  std::future<absl::StatusOr<Response>> FetchUrl(const std::string& url,
                                                 const Headers& headers = {}) {
    const auto result = std::make_shared<std::promise<absl::StatusOr<Response>>>();
    loop_.RunAndWait([&] {
      Fetch(*client_, {.url = url, .headers = headers},
            [result](absl::StatusOr<Response> response, const std::string&) {
              result->set_value(std::move(response));
            });
    });
    return result->get_future();
  }

  EventLoop loop_;
  std::atomic<int> request_count_ = 0;
  std::unique_ptr<Server> server_;
  std::unique_ptr<Client> client_;
};

TEST_F(ClientTest, GuardChecksResolvedAddresses) {
  MakeClient({}, {});
  for (const char* host : {"127.0.0.1", "localhost", "2130706433", "[::ffff:127.0.0.1]"}) {
    EXPECT_THAT(FetchUrl(MakeUrl("/", host)).get().status().ToString(), HasSubstr("is loopback"))
        << host;
  }
  EXPECT_EQ(request_count_, 0);
}

TEST_F(ClientTest, GuardChecksEachRedirect) {
  MakeClient({});
  const auto other =
      Server::Start({.listen = "127.0.0.2:0"}, loop_, [](const auto&, const auto& respond) {
        respond({});
      }).value();
  EXPECT_EQ(FetchUrl(MakeUrl("/to?/")).get()->body, "hello");
  EXPECT_TRUE(
      absl::IsPermissionDenied(FetchUrl(MakeUrl("/to?http://" + other->address())).get().status()));
}

TEST_F(ClientTest, DropsInvalidHeadersAndHeadersForAnotherOrigin) {
  MakeClient({});
  const Headers headers = {{"Key", "k"}, {"Split", "a\r\nInjected: b"}};
  const Response same = FetchUrl(MakeUrl("/to?/"), headers).get().value();
  EXPECT_EQ(FindHeader(same.headers, "Key"), "k");
  EXPECT_EQ(FindHeader(same.headers, "Injected"), std::nullopt);
  EXPECT_EQ(
      FindHeader(FetchUrl(MakeUrl("/to?" + MakeUrl("/", "localhost")), headers).get()->headers,
                 "Key"),
      std::nullopt);
}

TEST_F(ClientTest, LimitsRedirects) {
  MakeClient({});
  EXPECT_THAT(FetchUrl(MakeUrl("/to?")).get().status().ToString(),
              HasSubstr("redirects too often"));
}

TEST_F(ClientTest, RetriesIfReusedConnectionWasClosed) {
  MakeClient({});
  EXPECT_TRUE(FetchUrl(MakeUrl("/")).get().ok());
  const std::string address = server_->address();
  server_ = nullptr;
  StartServer(address);
  EXPECT_TRUE(FetchUrl(MakeUrl("/")).get().ok());
}

TEST_F(ClientTest, HungRequestsDoNotBlockOthers) {
  MakeClient({.timeout = absl::Minutes(5)});
  for (int i = 0; i < 200; ++i) FetchUrl(MakeUrl("/hang"));
  EXPECT_EQ(FetchUrl(MakeUrl("/")).get()->body, "hello");
}

TEST_F(ClientTest, ErrorCodeTellsWhetherRequestWasSent) {
  MakeClient({.timeout = absl::Milliseconds(500)});
  auto sent = FetchUrl(MakeUrl("/hang"));
  EXPECT_TRUE(absl::IsAborted(sent.get().status()));
  const std::string url = MakeUrl("/");
  server_ = nullptr;
  EXPECT_TRUE(absl::IsUnavailable(FetchUrl(url).get().status()));
}

TEST_F(ClientTest, GuardRejectsDeniedNetwork) {
  client_ =
      Client::Create({.guard = AddressGuard::Create({"127.0.0.0/8"}, {"127.0.0.1"}).value()}, loop_)
          .value();
  EXPECT_THAT(FetchUrl(MakeUrl("/")).get().status().ToString(), HasSubstr("--websub-deny-network"));
  EXPECT_EQ(request_count_, 0);
}

TEST_F(ClientTest, QueuesRequestsAtConnectionLimit) {
  MakeClient({.timeout = absl::Minutes(5), .max_connections = 2});
  std::vector<std::future<absl::StatusOr<Response>>> responses;
  responses.reserve(100);
  for (int i = 0; i < 100; ++i) {
    responses.push_back(FetchUrl(MakeUrl("/", i % 2 == 0 ? "127.0.0.1" : "localhost")));
  }
  for (auto& response : responses) EXPECT_EQ(response.get().value().body, "hello");
}

}  // namespace
}  // namespace subgate::http
