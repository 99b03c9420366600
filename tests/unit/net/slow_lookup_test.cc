// Replaces getaddrinfo() in this test program, so that a lookup can be slow without a DNS server.
#include <dlfcn.h>
#include <gmock/gmock.h>
#include <netdb.h>

#include <atomic>
#include <future>
#include <string_view>
#include <vector>

#include "server/net/client.h"
#include "server/net/server.h"

namespace {

std::atomic<bool> slow_lookups_released = false;
std::atomic<int> slow_lookup_count = 0;

}  // namespace

// slow.test blocks until it is released, and fast.test resolves to loopback.
// NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name)
extern "C" int getaddrinfo(const char* host, const char* service, const addrinfo* hints,
                           addrinfo** result) {
  const std::string_view name = host == nullptr ? "" : host;
  if (name == "slow.test") {
    ++slow_lookup_count;
    slow_lookup_count.notify_all();
    slow_lookups_released.wait(false);
    --slow_lookup_count;
    slow_lookup_count.notify_all();
    return EAI_NONAME;
  }
  const auto system_getaddrinfo =
      reinterpret_cast<decltype(&getaddrinfo)>(dlsym(RTLD_NEXT, "getaddrinfo"));
  return system_getaddrinfo(name == "fast.test" ? "127.0.0.1" : host, service, hints, result);
}

namespace subgate::http {
namespace {

class SlowLookupTest : public testing::Test {
 protected:
  SlowLookupTest() { slow_lookups_released = false; }
  ~SlowLookupTest() override {
    loop_.RunAndWait([this] { client_.reset(); });
    slow_lookups_released = true;
    slow_lookups_released.notify_all();
    while (const int count = slow_lookup_count) slow_lookup_count.wait(count);
  }

  void CreateClient(absl::Duration timeout) {
    const AddressGuard guard = AddressGuard::Create({"127.0.0.1"}).value();
    client_ =
        Client::Create({.guard = guard, .timeout = timeout, .max_connections = 64}, loop_).value();
  }

  std::future<absl::Status> SendToHost(const std::string& host) {
    const std::string port = server_->address().substr(server_->address().find(':'));
    const auto result = std::make_shared<std::promise<absl::Status>>();
    loop_.RunAndWait([&] {
      client_->Send({.url = std::make_shared<Url>(*Url::Parse("http://" + host + port))},
                    [result](const absl::StatusOr<Response>& response) {
                      result->set_value(response.status());
                    });
    });
    return result->get_future();
  }

  EventLoop loop_;
  const std::unique_ptr<Server> server_ =
      Server::Start({.listen = "127.0.0.1:0"}, loop_, [](const Request&, const Responder& respond) {
        respond({});
      }).value();
  std::unique_ptr<Client> client_;
};

TEST_F(SlowLookupTest, SlowHostDoesNotDelayOtherHosts) {
  CreateClient(absl::Minutes(5));
  for (int i = 0; i < 200; ++i) SendToHost("slow.test");
  slow_lookup_count.wait(0);
  EXPECT_EQ(SendToHost("fast.test").get(), absl::OkStatus());
  EXPECT_LE(slow_lookup_count, 2);
}

TEST_F(SlowLookupTest, RequestTimesOutWhileLookupIsBlocked) {
  CreateClient(absl::Milliseconds(200));
  std::vector<std::future<absl::Status>> results;
  results.reserve(5);
  for (int i = 0; i < 5; ++i) results.push_back(SendToHost("slow.test"));
  for (auto& result : results) EXPECT_TRUE(absl::IsUnavailable(result.get()));
}

}  // namespace
}  // namespace subgate::http
