// The client against a server that sends arbitrary bytes.
#include <gmock/gmock.h>
#include <netinet/in.h>
#include <sys/socket.h>
#include <unistd.h>
#include <zlib.h>

#include <chrono>
#include <future>
#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "server/net/client.h"
#include "server/util/file_descriptor.h"

namespace subgate::http {
namespace {

using testing::AllOf;
using testing::HasSubstr;
using testing::Not;
using testing::StartsWith;

constexpr int kGzipFormat = MAX_WBITS + 16;
constexpr int kZlibFormat = MAX_WBITS;
constexpr int kRawDeflateFormat = -MAX_WBITS;

std::string Compress(std::string data, int format = kGzipFormat) {
  z_stream stream = {};
  deflateInit2(&stream, Z_DEFAULT_COMPRESSION, Z_DEFLATED, format, 8, Z_DEFAULT_STRATEGY);
  std::string compressed(deflateBound(&stream, data.size()), '\0');
  stream.next_in = reinterpret_cast<Bytef*>(data.data());
  stream.avail_in = data.size();
  stream.next_out = reinterpret_cast<Bytef*>(compressed.data());
  stream.avail_out = compressed.size();
  EXPECT_EQ(deflate(&stream, Z_FINISH), Z_STREAM_END);
  compressed.resize(stream.total_out);
  deflateEnd(&stream);
  return compressed;
}

std::string FormatResponse(const std::string& encoding, const std::string& body, int status = 200) {
  return absl::StrCat("HTTP/1.1 ", status, " X\r\nContent-Encoding: ", encoding,
                      "\r\nContent-Length: ", body.size(), "\r\n\r\n", body);
}

class ClientResponseTest : public testing::Test {
 protected:
  ClientResponseTest() : listener_(socket(AF_INET, SOCK_STREAM, 0)) {
    sockaddr_in address = {.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
    socklen_t size = sizeof address;
    EXPECT_EQ(bind(listener_.get(), reinterpret_cast<sockaddr*>(&address), size), 0);
    EXPECT_EQ(listen(listener_.get(), 8), 0);
    EXPECT_EQ(getsockname(listener_.get(), reinterpret_cast<sockaddr*>(&address), &size), 0);
    authority_ = absl::StrCat("127.0.0.1:", ntohs(address.sin_port));
    client_ = Client::Create({.guard = AddressGuard::Create({"127.0.0.1"}).value(),
                              .timeout = absl::Minutes(1)},
                             loop_)
                  .value();
  }
  ~ClientResponseTest() override {
    loop_.RunAndWait([this] { client_.reset(); });
  }

  std::future<absl::StatusOr<Response>> Send(ClientRequest request) {
    if (request.url == nullptr)
      request.url = std::make_shared<Url>(*Url::Parse("http://" + authority_));
    const auto result = std::make_shared<std::promise<absl::StatusOr<Response>>>();
    loop_.RunAndWait([&] {
      client_->Send(request, [result](absl::StatusOr<Response> response) {
        result->set_value(std::move(response));
      });
    });
    return result->get_future();
  }

  FileDescriptor Accept() const {
    return FileDescriptor(accept(listener_.get(), nullptr, nullptr));
  }

  // Reads the headers of one request into `request_headers_`, and sends `response`.
  void Respond(const FileDescriptor& connection, const std::string& response) {
    request_headers_.clear();
    char byte = 0;
    while (!request_headers_.ends_with("\r\n\r\n") && read(connection.get(), &byte, 1) == 1) {
      request_headers_ += byte;
    }
    send(connection.get(), response.data(), response.size(), MSG_NOSIGNAL);
  }

  // The server closes the connection after `response`.
  absl::StatusOr<Response> Exchange(const std::string& response,
                                    const ClientRequest& request = {.max_response_bytes = 10}) {
    auto result = Send(request);
    Respond(Accept(), response);
    return result.get();
  }

  const FileDescriptor listener_;
  std::string authority_;
  std::string request_headers_;
  EventLoop loop_;
  std::unique_ptr<Client> client_;
};

TEST_F(ClientResponseTest, ReadsEachFraming) {
  for (const char* text : {
           "HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nhi",
           "HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n1\r\nh\r\n1\r\ni\r\n0\r\nA: "
           "b\r\n\r\n",
           "HTTP/1.0 200 OK\r\n\r\nhi",
           "HTTP/1.1 103 Early Hints\r\nA: b\r\n\r\nHTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nhi",
       }) {
    const Response response = Exchange(text).value();
    EXPECT_EQ(std::to_string(response.status) + response.body, "200hi") << text;
    EXPECT_EQ(FindHeader(response.headers, "A"), std::nullopt) << text;
  }
}

TEST_F(ClientResponseTest, RejectsIncompleteAndMalformedResponses) {
  for (const char* text : {"HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nh", "SSH-2.0\r\n\r\n", "",
                           "HTTP/1.1 200 OK\r\nA: b\r\n",
                           "HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n1\r\nh\r\n"}) {
    EXPECT_TRUE(absl::IsAborted(Exchange(text).status())) << text;
  }
}

TEST_F(ClientResponseTest, RejectsOversizedResponses) {
  std::string large_headers = "HTTP/1.1 200 OK\r\n";
  for (int i = 0; i < 70; ++i) large_headers += "A: " + std::string(1000, 'a') + "\r\n";
  for (const std::string& text : std::vector<std::string>{
           "HTTP/1.1 200 OK\r\nContent-Length: 11\r\n\r\n12345678901",
           "HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\nb\r\n12345678901",
           "HTTP/1.0 200 OK\r\n\r\n12345678901", FormatResponse("gzip", Compress("12345678901")),
           FormatResponse("gzip", Compress(std::string(4 << 20, 'a'))), large_headers}) {
    EXPECT_TRUE(absl::IsResourceExhausted(Exchange(text).status())) << text.substr(0, 60);
  }
}

TEST_F(ClientResponseTest, DecodesContentEncodings) {
  const std::string content = "1234567890";
  for (const auto& [encoding, body] : Headers{
           {"identity", content},
           {"GZIP", Compress(content)},
           {"x-gzip", Compress("12345") + Compress("67890")},
           {"deflate", Compress(content, kZlibFormat)},
           {"deflate", Compress(content, kRawDeflateFormat)},
           {"deflate, gzip", Compress(Compress(content, kZlibFormat))},
       }) {
    const Response response = Exchange(FormatResponse(encoding, body)).value();
    EXPECT_EQ(response.body, content) << encoding;
    EXPECT_FALSE(response.body_truncated);
    EXPECT_EQ(FindHeader(response.headers, "Content-Encoding"), std::nullopt);
  }
  EXPECT_THAT(request_headers_, HasSubstr("Accept-Encoding: gzip, deflate\r\n"));
}

TEST_F(ClientResponseTest, RejectsUnknownEncodingAndCorruptData) {
  EXPECT_THAT(Exchange(FormatResponse("compress", "a")).status().ToString(),
              HasSubstr("\"compress\""));
  const std::string compressed = Compress("hi");
  for (const std::string& body :
       {compressed.substr(0, compressed.size() - 1), compressed + "junk"}) {
    EXPECT_THAT(Exchange(FormatResponse("gzip", body)).status().ToString(),
                HasSubstr("not valid gzip"));
  }
  EXPECT_EQ(Exchange(FormatResponse("compress", "a", 301)).value().status, 301);
}

TEST_F(ClientResponseTest, ReturnsStartOfOversizedBodyOnRequest) {
  const std::string content = "start" + std::string(4 << 20, 'a');
  for (const std::string& text : {FormatResponse("identity", content.substr(0, 1000)),
                                  FormatResponse("gzip", Compress(content))}) {
    const Response response =
        Exchange(text, {.max_response_bytes = 5, .truncate_oversized_response = true}).value();
    EXPECT_EQ(response.body, "start");
    EXPECT_TRUE(response.body_truncated);
  }
}

TEST_F(ClientResponseTest, ReturnsStartOfErrorBodyOnRequest) {
  const ClientRequest request = {.max_error_body_bytes = 5};
  EXPECT_EQ(Exchange(FormatResponse("gzip", Compress("error text"), 500), request).value().body,
            "error");
  EXPECT_EQ(Exchange("HTTP/1.1 500 X\r\nContent-Length: 9\r\n\r\nerr", request).value().body,
            "err");
  EXPECT_EQ(Exchange(FormatResponse("identity", "success"), request).value().body, "");
}

TEST_F(ClientResponseTest, ReportsResponseWithoutWaitingForUnneededBody) {
  auto result = Send({});
  const FileDescriptor connection = Accept();
  Respond(connection, "HTTP/1.1 202 Accepted\r\nContent-Length: 2\r\n\r\n");
  ASSERT_EQ(result.wait_for(std::chrono::seconds(30)), std::future_status::ready);
  EXPECT_EQ(result.get().value().status, 202);
}

TEST_F(ClientResponseTest, ReusesConnectionForPostAndGet) {
  auto post = Send({.body = std::make_shared<std::string>()});
  const FileDescriptor connection = Accept();
  Respond(connection, "HTTP/1.1 204 No Content\r\n\r\n");
  EXPECT_EQ(post.get().value().status, 204);
  EXPECT_THAT(request_headers_, AllOf(StartsWith("POST / "), HasSubstr("Content-Length: 0\r\n"),
                                      Not(HasSubstr("Content-Type"))));
  auto get = Send({});
  Respond(connection, "HTTP/1.1 404 Not Found\r\nContent-Length: 0\r\n\r\n");
  EXPECT_EQ(get.get().value().status, 404);
  EXPECT_THAT(request_headers_, AllOf(StartsWith("GET / "), Not(HasSubstr("Content-Length"))));
}

TEST_F(ClientResponseTest, CallerHeadersReplaceDefaults) {
  const std::string response = "HTTP/1.0 200 OK\r\n\r\n";
  ClientRequest request = {
      .url = std::make_shared<Url>(*Url::Parse("http://a:b@" + authority_ + "/x/../y"))};
  EXPECT_TRUE(Exchange(response, request).ok());
  EXPECT_THAT(request_headers_,
              AllOf(StartsWith("GET /x/../y "), HasSubstr("User-Agent: subgate\r\n"),
                    HasSubstr("Authorization: Basic YTpi\r\n")));

  request.AddHeader("user-agent", "reader");
  request.AddHeader("authorization", "Bearer t");
  request.AddHeader("Empty", "");
  request.header_lines += "Appended: 1\r\n";
  request.AddHeader("Content-Length", "5");
  EXPECT_TRUE(Exchange(response, request).ok());
  EXPECT_THAT(request_headers_,
              AllOf(HasSubstr("user-agent: reader\r\n"), HasSubstr("authorization: Bearer t\r\n"),
                    HasSubstr("Empty:\r\nAppended: 1\r\n"), Not(HasSubstr("subgate")),
                    Not(HasSubstr("Basic")), Not(HasSubstr("Content-Length"))));
}

}  // namespace
}  // namespace subgate::http
