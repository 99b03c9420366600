#include "server/backends/nats/server_version.h"

#include <arpa/inet.h>
#include <gtest/gtest.h>
#include <sys/socket.h>

#include <string>
#include <thread>

#include "server/util/file_descriptor.h"

namespace subgate::nats {
namespace {

class ServerVersionTest : public ::testing::Test {
 protected:
  void SetUp() override {
    sockaddr_in address = {};
    address.sin_family = AF_INET;
    address.sin_addr.s_addr = htonl(INADDR_LOOPBACK);
    auto* const generic_address = reinterpret_cast<sockaddr*>(&address);
    socklen_t size = sizeof address;
    ASSERT_EQ(bind(listener_.get(), generic_address, size), 0);
    ASSERT_EQ(getsockname(listener_.get(), generic_address, &size), 0);
    ASSERT_EQ(listen(listener_.get(), 1), 0);
    address_ = "127.0.0.1:" + std::to_string(ntohs(address.sin_port));
  }

  // Checks a server that sends `greeting` and closes the connection.
  absl::StatusCode CheckGreeting(const std::string& greeting) {
    const std::jthread server([&] {
      const FileDescriptor client(accept(listener_.get(), nullptr, nullptr));
      send(client.get(), greeting.data(), greeting.size(), MSG_NOSIGNAL);
    });
    return CheckServerVersion(address_, absl::Minutes(1)).code();
  }
  absl::StatusCode CheckVersion(const std::string& json_value) {
    // The padding makes the line longer than one read.
    return CheckGreeting(R"(INFO {"server_name":")" + std::string(10'000, 'n') + R"(","version":)" +
                         json_value + "} \r\n");
  }

  const FileDescriptor listener_{socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0)};
  std::string address_;
};

TEST_F(ServerVersionTest, AcceptsVersionsFrom2Dot11) {
  for (const char* version : {R"("2.11.0")", R"("2.11.0-RC.1")", R"("2.100.3")", R"("3.0.0")"}) {
    EXPECT_EQ(CheckVersion(version), absl::StatusCode::kOk) << version;
  }
}

TEST_F(ServerVersionTest, RejectsOlderAndMalformedVersions) {
  for (const char* version : {R"("2.10.29")", R"("2.9.0")", R"("1.12.0")", R"("x")", "3", "{"}) {
    EXPECT_EQ(CheckVersion(version), absl::StatusCode::kFailedPrecondition) << version;
  }
}

TEST_F(ServerVersionTest, MissingInfoLineIsRetryable) {
  for (const char* greeting : {"", "INFO {", "HTTP/1.1 400 Bad Request\r\n"}) {
    EXPECT_EQ(CheckGreeting(greeting), absl::StatusCode::kUnavailable) << greeting;
  }
}

TEST_F(ServerVersionTest, TimesOutIfTheServerSendsNothing) {
  EXPECT_EQ(CheckServerVersion(address_, absl::Milliseconds(20)).code(),
            absl::StatusCode::kUnavailable);
}

}  // namespace
}  // namespace subgate::nats
