// The transport of the minimal NATS and Redis clients: buffered writes, and reads on shared
// threads.
#pragma once

#include <charconv>
#include <cstdint>
#include <cstring>
#include <functional>
#include <mutex>
#include <optional>
#include <string>
#include <string_view>

#include "tests/benchmarks/driver/connection.h"
#include "tests/benchmarks/driver/tls.h"

namespace subgate::bench {

// The decimal number that `text` starts with, or 0.
inline uint64_t ParseNumber(std::string_view text) {
  uint64_t number = 0;
  std::from_chars(text.data(), text.data() + text.size(), number);
  return number;
}

// A connection to 127.0.0.1. One thread of the caller's may write to it, and so may `parse`: each
// has a buffer of its own, so that a message costs no lock.
class Socket {
 public:
  // Handles one frame at the start of `input` and returns its size, or 0 if it is incomplete.
  using Parser = std::function<size_t(std::string_view input)>;

  Socket(const Endpoint& endpoint, Parser parse);
  ~Socket();
  Socket(const Socket&) = delete;
  Socket& operator=(const Socket&) = delete;

  // Buffers strings and numbers contiguously. What `parse` writes is sent after each read.
  template <typename... Parts>
  void Write(const Parts&... parts) {
    Output& output = GetCurrentOutput();
    const size_t required_size = output.size + (GetMaxSize(parts) + ...);
    if (required_size > output.bytes.size()) output.bytes.resize(2 * required_size);
    char* position = output.bytes.data() + output.size;
    ((position = Append(position, parts)), ...);
    output.size = position - output.bytes.data();
    if (output.size >= kWriteSize) Flush();
  }

  void Flush();

 private:
  friend class Poller;

  static constexpr size_t kWriteSize = size_t{64} << 10;
  static constexpr size_t kMaxDigits = 20;

  struct Output {
    std::string bytes;
    size_t size = 0;
  };

  static size_t GetMaxSize(std::string_view text) { return text.size(); }
  static size_t GetMaxSize(uint64_t /*number*/) { return kMaxDigits; }
  static char* Append(char* position, std::string_view text) {
    return position + text.copy(position, text.size());
  }
  static char* Append(char* position, uint64_t number) {
    return std::to_chars(position, position + kMaxDigits, number).ptr;
  }

  Output& GetCurrentOutput() { return is_poller_thread_ ? parser_output_ : caller_output_; }
  void Receive(std::string& scratch);

  static inline thread_local bool is_poller_thread_ = false;

  const int fd_;
  const Parser parse_;
  std::optional<Tls> tls_;
  std::string incomplete_;
  Output caller_output_;
  Output parser_output_;
  std::mutex send_mutex_;
  class Poller& poller_;
};

}  // namespace subgate::bench
