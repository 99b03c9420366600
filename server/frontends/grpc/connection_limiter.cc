#include "server/frontends/grpc/connection_limiter.h"

#include <fcntl.h>
#include <linux/tcp.h>
#include <netinet/in.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <sys/stat.h>

#include <algorithm>
#include <functional>
#include <optional>
#include <tuple>
#include <utility>
#include <vector>

#include "absl/time/clock.h"
#include "server/util/file_descriptor.h"
#include "server/util/heap.h"
#include "server/util/log.h"

namespace subgate {
namespace {

constexpr absl::Duration kMinSweepInterval = absl::Milliseconds(100);
// The next check happens before input at this rate could fill the heap.
constexpr double kMaxBytesPerSecond = 4e9;
constexpr absl::Duration kMinCheckInterval = absl::Milliseconds(2);
constexpr absl::Duration kMaxCheckInterval = absl::Milliseconds(250);
// A connection with less unread input is never closed for flooding.
constexpr int64_t kMinFloodingBytes = 16 << 10;
// The bytes of a TCP segment that may be window updates, pings and TLS framing.
constexpr int64_t kSegmentOverheadBytes = 64;
constexpr size_t kHeapGrowthStepBytes = 1 << 20;
// The backend has this long to get under the budget by ending subscriptions.
constexpr absl::Duration kFrozenTimeout = absl::Seconds(2);

ino_t GetInode(int descriptor) {
  struct stat file = {};
  return fstat(descriptor, &file) == 0 ? file.st_ino : 0;
}

// Returns nullopt for a Unix socket.
std::optional<tcp_info> GetTcpInfo(int descriptor) {
  tcp_info info = {};
  socklen_t size = sizeof info;
  if (getsockopt(descriptor, IPPROTO_TCP, TCP_INFO, &info, &size) != 0) return std::nullopt;
  return info;
}

uint16_t GetPeerPort(int descriptor) {
  sockaddr_in6 peer = {};  // The port has the same offset in sockaddr_in.
  socklen_t size = sizeof peer;
  getpeername(descriptor, reinterpret_cast<sockaddr*>(&peer), &size);
  return peer.sin6_family == AF_UNIX ? 0 : ntohs(peer.sin6_port);
}

int GetSocketUnreadBytes(int descriptor) {
  int unread = 0;
  ioctl(descriptor, FIONREAD, &unread);
  return unread;
}

metrics::Counter& AddClosedCounter(metrics::Registry& registry, const char* reason) {
  return registry.AddCounter("subgate_closed_connections_total",
                             "gRPC connections that were closed for lack of memory.",
                             {{"reason", reason}});
}

}  // namespace

ConnectionLimiter::ConnectionLimiter(const GrpcOptions& options,
                                     const ReceivedByteCounters& received_bytes,
                                     const Environment& environment)
    : max_connections_(options.max_connections),
      // The rest is for the program, the kernel's buffers, and the input between two checks.
      max_heap_bytes_(options.max_memory_bytes / 4 * 3),
      close_threshold_bytes_(max_heap_bytes_),
      received_bytes_(received_bytes),
      budget_(environment.memory),
      clock_(environment.clock),
      rejected_count_(environment.metrics.AddCounter("subgate_refused_connections_total",
                                                     "gRPC connections past --max-connections.")),
      flooding_close_count_(AddClosedCounter(environment.metrics, "flooding")),
      frozen_close_count_(AddClosedCounter(environment.metrics, "frozen")),
      collector_(environment.metrics.AddCollector([this](auto& families) {
        const Lock lock(mutex_);
        RemoveClosedConnections();
        metrics::AddGauge(families, "subgate_connections", "Open gRPC connections.",
                          static_cast<double>(connections_.size()));
      })) {}

bool ConnectionLimiter::TryAdmit(int descriptor) {
  const Lock lock(mutex_);
  connections_.erase(descriptor);
  if (connections_.size() >= max_connections_ &&
      clock_.Now() - last_sweep_time_ >= kMinSweepInterval) {
    RemoveClosedConnections();
  }
  if (connections_.size() >= max_connections_ && !EvictSilentConnection()) {
    rejected_count_.Add();
    return false;
  }
  const uint16_t port = GetPeerPort(descriptor);
  connections_[descriptor] = {
      .inode = GetInode(descriptor),
      .peer_port = port,
      .unconsumed_total = -static_cast<int64_t>(received_bytes_.GetTotal(port))};
  eviction_candidates_.emplace_back(descriptor, connections_[descriptor].inode);
  if (eviction_candidates_.size() > max_connections_) eviction_candidates_.pop_front();
  return true;
}

// Closes the oldest TCP connection that has not sent a byte. A gRPC client sends its preface at
// once.
bool ConnectionLimiter::EvictSilentConnection() {
  while (!eviction_candidates_.empty()) {
    const auto [descriptor, inode] = eviction_candidates_.front();
    eviction_candidates_.pop_front();
    const auto entry = connections_.find(descriptor);
    if (entry == connections_.end() || entry->second.inode != inode) continue;
    if (GetInode(descriptor) == inode) {
      const std::optional<tcp_info> info = GetTcpInfo(descriptor);
      if (!info || info->tcpi_bytes_received > 0) continue;
      CloseConnection(descriptor, entry->second);
    }
    // The descriptor counts against the budget until gRPC has closed it.
    const absl::Time deadline = clock_.Now() + absl::Seconds(1);
    while (GetInode(descriptor) == inode) {
      if (clock_.Now() >= deadline) return false;
      absl::SleepFor(absl::Microseconds(100));
    }
    connections_.erase(entry);
    return true;
  }
  return false;
}

absl::Duration ConnectionLimiter::EnforceMemoryLimits() {
  const absl::Time start_time = clock_.Now();
  if (start_time < next_check_time_) return next_check_time_ - start_time;
  // The target is below the limit, so that free pages never count against it.
  const size_t heap_bytes = heap::ShrinkTo(max_heap_bytes_ - max_heap_bytes_ / 16);
  {
    const Lock lock(mutex_);
    EnforceHeapLimit(heap_bytes, start_time);
    EnforceMemoryBudget(start_time);
  }
  const absl::Time end = clock_.Now();
  const double free_bytes =
      static_cast<double>(max_heap_bytes_ - std::min(heap_bytes, max_heap_bytes_));
  const absl::Duration time_until_full = absl::Seconds(free_bytes / kMaxBytesPerSecond);
  // With many connections a check is slow, so checks use at most half of the thread's time.
  next_check_time_ =
      end +
      std::max(std::clamp(time_until_full, kMinCheckInterval, kMaxCheckInterval), end - start_time);
  return next_check_time_ - end;
}

void ConnectionLimiter::EnforceHeapLimit(size_t heap_bytes, absl::Time now) {
  if (heap_bytes <= max_heap_bytes_) {
    close_threshold_bytes_ = max_heap_bytes_;
    if (heap_bytes < max_heap_bytes_ / 2 || now - last_estimate_time_ < absl::Seconds(1)) return;
    last_estimate_time_ = now;
    EstimateUnreadInput();
    return;
  }
  // gRPC frees the memory of a closed connection only after it has served all other ready
  // connections. Therefore more connections are closed only while the heap keeps growing.
  const bool has_grown = heap_bytes > close_threshold_bytes_;
  if (has_grown || heap_bytes + kHeapGrowthStepBytes < close_threshold_bytes_) {
    close_threshold_bytes_ = heap_bytes + kHeapGrowthStepBytes;
  }
  if (!has_grown) return;
  const size_t closed_count = CloseFloodingConnections(heap_bytes - max_heap_bytes_);
  flooding_close_count_.Add(static_cast<int64_t>(closed_count));
  if (closed_count == 0) return;
  flooding_log_.Write(LogLevel::kWarning,
                      "closing the gRPC connections with the most unread input: the heap has ",
                      heap_bytes, " bytes, over three quarters of --max-memory");
}

void ConnectionLimiter::EnforceMemoryBudget(absl::Time now) {
  if (!budget_.exceeded()) {
    next_frozen_check_time_ = absl::InfiniteFuture();
    return;
  }
  next_frozen_check_time_ = std::min(next_frozen_check_time_, now + kFrozenTimeout);
  if (now < next_frozen_check_time_) return;
  next_frozen_check_time_ = now + kMaxCheckInterval;
  const size_t closed_count = CloseFrozenConnections();
  if (closed_count == 0) return;
  frozen_close_count_.Add(static_cast<int64_t>(closed_count));
  Log(LogLevel::kWarning, "closed ", closed_count,
      " gRPC connections whose writes were stuck while the buffers were at --memory-budget");
}

void ConnectionLimiter::RemoveClosedConnections() {
  absl::erase_if(connections_,
                 [](const auto& entry) { return GetInode(entry.first) != entry.second.inode; });
  last_sweep_time_ = clock_.Now();
}

// gRPC does not report its buffered input. The estimate errs low. It accumulates the change since
// the previous estimate, so that the error of a long-lived connection cannot hide a new flood.
void ConnectionLimiter::EstimateUnreadInput() {
  RemoveClosedConnections();
  for (auto& [descriptor, connection] : connections_) {
    const std::optional<tcp_info> info = GetTcpInfo(descriptor);
    if (!info) {
      // A Unix socket has no byte counter, so only the kernel's unread bytes are known.
      connection.unread_bytes = GetSocketUnreadBytes(descriptor);
      continue;
    }
    const auto unconsumed_total = static_cast<int64_t>(
        info->tcpi_bytes_received - received_bytes_.GetTotal(connection.peer_port));
    const uint32_t new_segment_count = info->tcpi_data_segs_in - connection.segment_count;
    const int64_t growth =
        unconsumed_total - connection.unconsumed_total - kSegmentOverheadBytes * new_segment_count;
    connection.segment_count = info->tcpi_data_segs_in;
    connection.unconsumed_total = unconsumed_total;
    connection.unread_bytes = std::max<int64_t>(connection.unread_bytes + growth, 0);
  }
}

size_t ConnectionLimiter::CloseFloodingConnections(size_t excess_bytes) {
  EstimateUnreadInput();
  // A slow flood on Unix sockets shows only as a heap that grows although other connections were
  // closed.
  const bool include_unix_sockets = excess_bytes > max_heap_bytes_ / 8;
  std::vector<std::pair<int64_t, int>> candidates;
  for (const auto& [descriptor, connection] : connections_) {
    if (connection.closing) continue;
    if (connection.unread_bytes > kMinFloodingBytes) {
      candidates.emplace_back(connection.unread_bytes, descriptor);
    } else if (include_unix_sockets && connection.peer_port == 0) {
      candidates.emplace_back(kMinFloodingBytes, descriptor);
    }
  }
  std::ranges::sort(candidates, std::greater());
  size_t closed_count = 0;
  size_t freed_bytes = 0;
  for (const auto& [bytes, descriptor] : candidates) {
    if (freed_bytes >= excess_bytes) break;
    freed_bytes += bytes;
    if (CloseConnection(descriptor, connections_.at(descriptor))) ++closed_count;
  }
  return closed_count;
}

// Cancelling a call does not free its write in flight, but closing the connection does.
size_t ConnectionLimiter::CloseFrozenConnections() {
  size_t closed_count = 0;
  for (auto& [descriptor, connection] : connections_) {
    const std::optional<tcp_info> info = GetTcpInfo(descriptor);
    if (!info || info->tcpi_notsent_bytes == 0) continue;
    if (absl::Milliseconds(info->tcpi_last_data_sent) < kFrozenTimeout) continue;
    if (CloseConnection(descriptor, connection)) ++closed_count;
  }
  return closed_count;
}

bool ConnectionLimiter::CloseConnection(int descriptor, Connection& connection) {
  if (connection.closing) return false;
  // gRPC may close the descriptor at any time, and another file may then reuse its number.
  const FileDescriptor duplicate(fcntl(descriptor, F_DUPFD_CLOEXEC, 0));
  if (GetInode(duplicate.get()) != connection.inode) return false;
  connection.closing = true;
  shutdown(duplicate.get(), SHUT_RDWR);
  // Resets a TCP connection, so that gRPC does not read the input that the kernel has buffered.
  const sockaddr unspecified_address = {.sa_family = AF_UNSPEC};
  std::ignore = connect(duplicate.get(), &unspecified_address, sizeof unspecified_address);
  return true;
}

}  // namespace subgate
