// Counts the request bytes that the calls of each connection have consumed from gRPC.
#pragma once

#include <array>
#include <atomic>
#include <charconv>
#include <cstdint>
#include <string_view>

namespace subgate {

// A call identifies its connection only by the peer's address, so the counters are indexed by the
// peer's port. If two connections share a port, ConnectionLimiter underestimates their unread
// input, which closes no connection wrongly. Thread-safe.
class ReceivedByteCounters {
 public:
  // `peer` is the result of grpc::ServerContext::peer(). Returns 0 for a Unix socket.
  static uint16_t ParsePeerPort(std::string_view peer) {
    uint16_t port = 0;
    std::from_chars(peer.data() + (peer.rfind(':') + 1), peer.data() + peer.size(), port);
    return port;
  }

  void Add(uint16_t port, uint64_t bytes) {
    bytes_[port].fetch_add(bytes, std::memory_order_relaxed);
  }
  uint64_t GetTotal(uint16_t port) const { return bytes_[port].load(std::memory_order_relaxed); }

 private:
  std::array<std::atomic<uint64_t>, 1 << 16> bytes_ = {};
};

}  // namespace subgate
