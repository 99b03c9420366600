// The client side of TLS for a blocking socket.
#pragma once

#include <memory>
#include <mutex>
#include <string>
#include <string_view>

struct ssl_st;

namespace subgate::bench {

// After the handshake it does no I/O, so that many records share one system call. Thread-safe.
class Tls {
 public:
  // Performs the handshake, and verifies that the server's certificate is for 127.0.0.1.
  Tls(int fd, const std::string& ca_file);

  // The result is valid until the next call.
  std::string_view Encrypt(std::string_view plain);
  // Replaces `size` received bytes with the plain text that they complete, and returns its size.
  // `bytes` must have capacity for kMaxRecordSize more bytes.
  size_t Decrypt(char* bytes, size_t size);

  static constexpr size_t kMaxRecordSize = size_t{17} << 10;

 private:
  std::mutex mutex_;
  std::unique_ptr<ssl_st, void (*)(ssl_st*)> session_;
  std::string encrypted_;
};

}  // namespace subgate::bench
