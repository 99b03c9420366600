// Tracks the open gRPC connections, enforces --max-connections, and closes the connections that
// hold memory when it is short. gRPC's own quota would cancel calls regardless of which client
// holds it.
#pragma once

#include <sys/types.h>

#include <cstdint>
#include <deque>
#include <utility>

#include "absl/container/flat_hash_map.h"
#include "server/frontends/grpc/grpc_server.h"
#include "server/frontends/grpc/received_byte_counters.h"
#include "server/util/mutex.h"
#include "server/util/rate_limited_log.h"

namespace subgate {

// Only the listener's thread calls the methods. The metrics collector runs on other threads.
class ConnectionLimiter {
 public:
  ConnectionLimiter(const GrpcOptions& options, const ReceivedByteCounters& received_bytes,
                    const Environment& environment);

  // Returns false at the connection limit, unless a connection that has sent nothing can be closed.
  bool TryAdmit(int descriptor);
  // Closes flooding and frozen connections if memory is short. Returns the time until the next call
  // is due.
  absl::Duration EnforceMemoryLimits();

 private:
  // gRPC owns the descriptor and does not report closing it. A closed one is detected by its
  // changed inode.
  struct Connection {
    ino_t inode = 0;
    uint16_t peer_port = 0;        // 0 for a Unix socket.
    int64_t unconsumed_total = 0;  // Bytes received minus bytes consumed, at the last estimate.
    uint32_t segment_count = 0;    // TCP segments received, at the last estimate.
    int64_t unread_bytes = 0;      // The estimated request bytes in gRPC and the kernel.
    bool closing = false;
  };

  void EnforceHeapLimit(size_t heap_bytes, absl::Time now) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void EnforceMemoryBudget(absl::Time now) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  bool EvictSilentConnection() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void RemoveClosedConnections() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void EstimateUnreadInput() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  size_t CloseFloodingConnections(size_t excess_bytes) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  size_t CloseFrozenConnections() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  static bool CloseConnection(int descriptor, Connection& connection);

  const size_t max_connections_;
  const size_t max_heap_bytes_;
  size_t close_threshold_bytes_;  // A heap larger than this causes more closes.
  const ReceivedByteCounters& received_bytes_;
  const MemoryBudget& budget_;
  Clock& clock_;
  metrics::Counter& rejected_count_;
  metrics::Counter& flooding_close_count_;
  metrics::Counter& frozen_close_count_;
  absl::Time next_check_time_ = absl::InfinitePast();
  absl::Time last_estimate_time_ = absl::InfinitePast();
  absl::Time next_frozen_check_time_ = absl::InfiniteFuture();
  RateLimitedLog flooding_log_;

  Mutex mutex_;
  absl::flat_hash_map<int, Connection> connections_ ABSL_GUARDED_BY(mutex_);
  // The descriptor and inode of connections that may not have sent anything yet, oldest first.
  std::deque<std::pair<int, ino_t>> eviction_candidates_ ABSL_GUARDED_BY(mutex_);
  absl::Time last_sweep_time_ ABSL_GUARDED_BY(mutex_) = absl::InfinitePast();
  const ScopedHandle collector_;
};

}  // namespace subgate
