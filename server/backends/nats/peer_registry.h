// Tracks the other gateways, and queries them about live subscribers. The protocol's messages are
// space-separated words, where NAME is the sender's name.
//
//   Broadcast on $SG.live.all:
//     beat NAME NUMBER BATCHES     A heartbeat, once per second, with the count of sent batches.
//     bye NAME                     The sender is stopping.
//     gap NAME PATTERN             Messages that match PATTERN were lost.
//     who NAME ID SUBJECT [GROUP]  A query for a receiver of SUBJECT.
//   Sent to the querying gateway on $SG.live.to.GATEWAY:
//     yes NAME ID, no NAME ID      The response to a query.
#pragma once

#include <atomic>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "server/backends/nats/callback_counter.h"
#include "server/backends/nats/connection.h"
#include "server/backends/nats/nats_metrics.h"
#include "server/router/live_router.h"
#include "server/util/mutex.h"
#include "server/util/scoped_handle.h"

namespace subgate::nats {

// Returns patterns that together match every subject that a client can subscribe to.
std::vector<std::string> GetCatchAllPatterns();

// Thread-safe. It must be owned by a shared_ptr. Close `connection` before destroying it.
class PeerRegistry : public std::enable_shared_from_this<PeerRegistry> {
 public:
  // Receives a gateway's name, or an empty string if no gateway reported a receiver in time.
  using QueryCallback = std::function<void(absl::StatusOr<std::string>)>;

  // `flush_inbound` runs on the handler thread before each gap notice, to deliver earlier messages.
  PeerRegistry(std::string gateway_name, Connection& connection, router::LiveRouter& router,
               const Environment& environment, std::function<void()> flush_inbound);
  void Start();
  // Fails the pending queries, and waits for running callbacks to return.
  void Stop();

  // Call it once per second, and with `reconnected` after each reconnect. A gateway that misses a
  // heartbeat from a peer that has sent batches reports a gap to its subscribers.
  void SendHeartbeat(bool reconnected);
  void CountSentBatch() { sent_batch_count_.fetch_add(1, std::memory_order_relaxed); }
  void AnnounceShutdown();

  // Implements Broker::ReportGap() for all gateways.
  void BroadcastGap(const std::vector<std::string>& patterns);
  // Finds a gateway that has a receiver of `subject`. With a `group`, only its members count.
  void FindReceiver(std::string_view subject, std::string_view group, QueryCallback on_result);

 private:
  struct Heartbeat {
    absl::Time receive_time;
    uint64_t number = 0;
    uint64_t sent_batch_count = 0;
  };
  struct PendingQuery {
    QueryCallback on_result;
    size_t remaining_response_count;
    Clock::Timer timer;
  };

  void HandleMessage(const InboundMessage& message);
  void HandleHeartbeat(const std::string& peer_name, const Heartbeat& heartbeat);
  void HandleNegativeResponse(uint64_t query_id);
  void CompleteQuery(uint64_t query_id, absl::StatusOr<std::string> result);
  // Recomputes `live_gateway_count_`, and removes the peers that have expired.
  void UpdateLiveGatewayCount() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  const std::string gateway_name_;
  Connection& connection_;
  router::LiveRouter& router_;
  Clock& clock_;
  const std::function<void()> flush_inbound_;
  NatsMetrics metrics_;
  std::vector<ScopedHandle> subscriptions_;
  std::atomic<uint64_t> sent_batch_count_ = 0;
  uint64_t heartbeat_number_ = 0;  // Only the connection's thread uses it.
  CallbackCounter running_callbacks_;

  Mutex mutex_;
  std::map<std::string, Heartbeat> last_heartbeats_ ABSL_GUARDED_BY(mutex_);  // By peer name.
  size_t live_gateway_count_ ABSL_GUARDED_BY(mutex_) = 0;  // Includes this gateway.
  absl::flat_hash_map<uint64_t, PendingQuery> queries_ ABSL_GUARDED_BY(mutex_);
  uint64_t last_query_id_ ABSL_GUARDED_BY(mutex_) = 0;
};

}  // namespace subgate::nats
