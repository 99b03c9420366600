// The URLs that publishers have pinged. A ping is stored before it is acknowledged, and deleted
// after the leader has fetched and published its URL or has used up its attempts.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "server/frontends/http/content_publisher.h"
#include "server/frontends/http/leadership_monitor.h"
#include "server/frontends/http/record_store.h"
#include "server/frontends/http/records.h"

namespace subgate::websub {

// Used only on the event loop.
class PingQueue {
 public:
  PingQueue(Context& context, LeadershipMonitor& leadership, ContentPublisher& publisher,
            const RecordStore::Records& stored_records);

  // Adds `records`, which must be authorized and not empty, and calls `done` once all are stored.
  // If they do not all fit, it adds none. Pings for a URL that is being fetched cause one more
  // fetch.
  void Enqueue(std::vector<PingRecord> records, StatusCallback done);

 private:
  struct Ping {
    explicit Ping(const Context& context) : retry_timer(context), weak_factory(context.loop) {}

    PingRecord record;
    std::string fetched_nonce;  // The nonce of `record` when the last fetch started.
    bool is_running = false;    // A fetch is in progress or scheduled.
    int attempt_count = 0;      // For `fetched_nonce`.
    int failure_count = 0;      // Consecutive, for any nonce.
    OneShotTimer retry_timer;
    WeakCallbackFactory weak_factory;
  };

  void ApplyStoredRecord(const std::string& id, const std::optional<std::string>& encoded);
  void HandleLeadershipChange();
  void StartIfIdle(const std::string& id);
  void FetchTopic(Ping& ping);
  void PublishTopic(Ping& ping, http::Response response);
  // `error` is empty after a success. May destroy `ping`.
  void FinishAttempt(Ping& ping, const std::string& error);

  Context& context_;
  const LeadershipMonitor& leadership_;
  ContentPublisher& publisher_;
  RecordStore record_store_;
  std::map<std::string, Ping> pings_;  // By id.
};

}  // namespace subgate::websub
