#include "server/frontends/admin/admin_server.h"

#include <arpa/inet.h>
#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <sys/socket.h>

#include <future>
#include <mutex>

#include "server/net/listen_address.h"
#include "server/util/file_descriptor.h"

namespace subgate {
namespace {

using ::testing::HasSubstr;
using ::testing::StartsWith;

FileDescriptor SendGetRequest(const AdminServer& server, const std::string& path) {
  FileDescriptor connection(socket(AF_INET, SOCK_STREAM, 0));
  const timeval timeout = {.tv_sec = 20};
  setsockopt(connection.get(), SOL_SOCKET, SO_RCVTIMEO, &timeout, sizeof timeout);
  const sockaddr_in address = {.sin_family = AF_INET,
                               .sin_port = htons(ParseTcpAddress(server.address())->port),
                               .sin_addr = {htonl(INADDR_LOOPBACK)}};
  EXPECT_EQ(connect(connection.get(), reinterpret_cast<const sockaddr*>(&address), sizeof address),
            0);
  const std::string request =
      "GET " + path + " HTTP/1.1\r\nHost: localhost\r\nConnection: close\r\n\r\n";
  EXPECT_EQ(write(connection.get(), request.data(), request.size()), std::ssize(request));
  return connection;
}

// Reads until the server closes `connection`, or until the timeout.
std::string ReadResponse(const FileDescriptor& connection) {
  std::string response;
  char buffer[4096];
  while (true) {
    const ssize_t size = read(connection.get(), buffer, sizeof buffer);
    if (size <= 0) return response;
    response.append(buffer, size);
  }
}

TEST(AdminServer, ProbesRespondWhileAScrapeIsBlocked) {
  metrics::Registry registry;
  registry.AddCounter("example_total", "An example.").Add(7);
  std::promise<void> scrape_started;
  std::promise<void> unblock_scrape;
  std::once_flag first_scrape;
  const ScopedHandle collector = registry.AddCollector([&](auto& /*families*/) {
    std::call_once(first_scrape, [&] {
      scrape_started.set_value();
      unblock_scrape.get_future().wait();
    });
  });
  const auto server = AdminServer::Start("127.0.0.1:0", registry).value();
  server->SetReadinessCheck([] { return absl::OkStatus(); });

  std::vector<FileDescriptor> scrapes;
  scrapes.push_back(SendGetRequest(*server, "/metrics"));
  scrape_started.get_future().wait();
  for (int i = 0; i < 3; ++i) scrapes.push_back(SendGetRequest(*server, "/metrics"));
  EXPECT_THAT(ReadResponse(SendGetRequest(*server, "/healthz")), StartsWith("HTTP/1.1 200"));
  EXPECT_THAT(ReadResponse(SendGetRequest(*server, "/readyz")), StartsWith("HTTP/1.1 200"));

  unblock_scrape.set_value();
  for (const FileDescriptor& scrape : scrapes) {
    EXPECT_THAT(ReadResponse(scrape), HasSubstr("example_total 7"));
  }
}

}  // namespace
}  // namespace subgate
