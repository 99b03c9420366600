// The connection pool: queues requests for each origin, and assigns them to connections.
#include "server/net/client.h"

#include <arpa/inet.h>

#include <algorithm>
#include <boost/asio/io_context.hpp>
#include <boost/asio/ip/address_v4.hpp>
#include <boost/asio/steady_timer.hpp>
#include <chrono>
#include <deque>
#include <list>
#include <map>
#include <tuple>
#include <utility>
#include <vector>

#include "absl/strings/strip.h"
#include "server/net/client_connection.h"
#include "server/net/curl_multi.h"
#include "server/util/check.h"
#include "server/util/status_macros.h"

namespace subgate::http {
namespace {

using std::chrono::milliseconds;
using std::chrono::steady_clock;

// An origin gets at most this many new connections per tick. A burst of requests then mostly reuses
// a few connections and overflows no accept queue, and requests that hang delay the rest only
// briefly.
constexpr int kMaxConnectsPerTick = 64;
constexpr milliseconds kTickInterval(10);
constexpr milliseconds kCleanupInterval(1'000);
constexpr milliseconds kMaxIdleTime(30'000);
// libcurl runs each DNS lookup on a thread, which needs a socket pair and the resolver's socket.
constexpr size_t kExtraDescriptorsPerLookup = 2;
constexpr size_t kMaxLookups = 512;
constexpr size_t kMaxLookupsPerOrigin = 8;

struct QueuedRequest {
  ClientRequest request;
  Client::Callback done;
  steady_clock::time_point deadline;
};

struct PooledConnection;
using ConnectionList = std::list<PooledConnection>;

// The requests and connections for one scheme, host and port.
struct OriginState {
  std::deque<QueuedRequest> queue;
  std::deque<PooledConnection*> idle_connections;  // The most recently used is last.
  size_t connection_count = 0;
  size_t lookup_count = 0;
  int connect_count = 0;  // Since `tick_start`.
  steady_clock::time_point tick_start;
  bool is_backlogged = false;  // It is in ConnectionPool::backlogged_origins_.
};

struct PooledConnection {
  OriginState* origin = nullptr;
  ConnectionList::iterator position;  // In the pool's list of busy or of idle connections.
  std::optional<ClientConnection> connection;
  Client::Callback done;  // Empty once it has run.
  steady_clock::time_point idle_since;
  bool is_resolving = true;
};

// Returns the IP address that `host` denotes without DNS, in any notation, or else `host`.
std::string NormalizeLiteralHost(const std::string& host) {
  const std::string name(absl::StripSuffix(host, "."));
  if (name == "localhost" || name.ends_with(".localhost")) return "127.0.0.1";
  in_addr address = {};
  if (inet_aton(name.c_str(), &address) == 0) return host;
  return boost::asio::ip::address_v4(ntohl(address.s_addr)).to_string();
}

class ConnectionPool final : public Client {
 public:
  ConnectionPool(ClientOptions options, EventLoop& loop, TrustStore trust_store)
      : options_(std::move(options)),
        trust_store_(std::move(trust_store)),
        executor_(loop.executor()),
        multi_(std::make_shared<CurlMulti>(
            loop, CurlMulti::Callbacks{.on_transfer_done =
                                           std::bind_front(&ConnectionPool::OnTransferDone, this),
                                       .on_batch_done = [this] { OnBatchDone(); }})),
        timer_(loop.context()) {}

  ~ConnectionPool() override {
    for (const PooledConnection& pooled : busy_connections_)
      multi_->Remove(pooled.connection->handle());
  }

  void Send(ClientRequest request, Callback done) override {
    const Url& url = *request.url;
    if (const absl::Status allowed = CheckProxiedHost(url.host); !allowed.ok()) {
      executor_([alive = std::weak_ptr(multi_), done = std::move(done), allowed] {
        if (!alive.expired()) done(allowed);
      });
      return;
    }
    auto found = origins_.find(std::tie(url.port, url.https, url.host));
    if (found == origins_.end())
      found = origins_.try_emplace({url.port, url.https, url.host}).first;
    OriginState& origin = found->second;
    const steady_clock::time_point now = steady_clock::now();
    origin.queue.push_back({.request = std::move(request),
                            .done = std::move(done),
                            .deadline = now + absl::ToChronoMilliseconds(options_.timeout)});
    DispatchRequests(origin, now);
    if (!origin.queue.empty() && !origin.is_backlogged) {
      origin.is_backlogged = true;
      backlogged_origins_.push_back(&origin);
    }
    ScheduleTick(now);
  }

 private:
  // Without a proxy, the connection checks each address that the host resolves to.
  absl::Status CheckProxiedHost(const std::string& host) const {
    if (options_.proxy_url.empty()) return absl::OkStatus();
    return options_.guard.CheckHost(NormalizeLiteralHost(host));
  }

  void DispatchRequests(OriginState& origin, steady_clock::time_point now) {
    while (!origin.queue.empty() && origin.queue.front().deadline > now) {
      PooledConnection* const pooled =
          origin.idle_connections.empty() ? OpenConnection(origin, now) : ReuseConnection(origin);
      if (pooled == nullptr) return;
      QueuedRequest& queued = origin.queue.front();
      pooled->done = std::move(queued.done);
      pooled->connection->PrepareTransfer(std::move(queued.request),
                                          std::chrono::ceil<milliseconds>(queued.deadline - now));
      origin.queue.pop_front();
      multi_->Add(pooled->connection->handle());
    }
  }

  PooledConnection* ReuseConnection(OriginState& origin) {
    PooledConnection* const pooled = origin.idle_connections.back();
    origin.idle_connections.pop_back();
    busy_connections_.splice(busy_connections_.end(), idle_connections_, pooled->position);
    return pooled;
  }

  // Returns null if a limit does not allow another connection now.
  PooledConnection* OpenConnection(OriginState& origin, steady_clock::time_point now) {
    if (now - origin.tick_start >= kTickInterval) {
      origin.tick_start = now;
      origin.connect_count = 0;
    }
    // One slow host name must leave most descriptors and lookup threads to the other names.
    const size_t max_origin_lookups =
        std::clamp<size_t>(options_.max_connections / 32, 1, kMaxLookupsPerOrigin);
    if (origin.connect_count >= kMaxConnectsPerTick || origin.lookup_count >= max_origin_lookups ||
        lookup_count_ >= kMaxLookups) {
      return nullptr;
    }
    while (IsFull() && !idle_connections_.empty()) CloseOldestIdleConnection();
    if (IsFull()) return nullptr;

    PooledConnection& pooled = busy_connections_.emplace_back();
    pooled.origin = &origin;
    pooled.position = std::prev(busy_connections_.end());
    pooled.connection.emplace(
        options_, trust_store_,
        ClientConnection::Callbacks{
            .on_resolved = [this, &pooled] { FinishLookup(pooled); },
            .on_response_ready = [this, &pooled] { early_responses_.push_back(&pooled); }});
    curl_easy_setopt(pooled.connection->handle(), CURLOPT_PRIVATE, &pooled);
    ++origin.connection_count;
    ++origin.connect_count;
    ++origin.lookup_count;
    ++lookup_count_;
    return &pooled;
  }

  bool IsFull() const {
    const size_t descriptor_count = busy_connections_.size() + idle_connections_.size() +
                                    kExtraDescriptorsPerLookup * lookup_count_;
    return descriptor_count >= options_.max_connections;
  }

  void FinishLookup(PooledConnection& pooled) {
    if (!pooled.is_resolving) return;
    pooled.is_resolving = false;
    --pooled.origin->lookup_count;
    --lookup_count_;
    unblocked_origins_.push_back(pooled.origin);
  }

  void CloseOldestIdleConnection() {
    OriginState& origin = *idle_connections_.front().origin;
    SUBGATE_CHECK(origin.idle_connections.front() == &idle_connections_.front());
    origin.idle_connections.pop_front();
    --origin.connection_count;
    idle_connections_.pop_front();
  }

  void OnTransferDone(CURL* transfer, CURLcode result) {
    char* user_data = nullptr;
    curl_easy_getinfo(transfer, CURLINFO_PRIVATE, &user_data);
    PooledConnection& pooled = *reinterpret_cast<PooledConnection*>(user_data);
    OriginState& origin = *pooled.origin;
    const Callback done = std::exchange(pooled.done, nullptr);
    absl::StatusOr<Response> response = Response();
    if (done) response = pooled.connection->TakeResponse(result);
    FinishLookup(pooled);
    std::erase(early_responses_, &pooled);

    // A busy origin would otherwise keep its connections for as long as it has requests.
    const bool yields = !starved_origins_.empty() && origin.connection_count > 1;
    const steady_clock::time_point now = steady_clock::now();
    if (result != CURLE_OK || yields) {
      --origin.connection_count;
      busy_connections_.erase(pooled.position);
    } else {
      pooled.connection->ReleaseRequest();
      pooled.idle_since = now;
      idle_connections_.splice(idle_connections_.end(), busy_connections_, pooled.position);
      origin.idle_connections.push_back(&pooled);
    }
    if (yields) {
      DispatchRequests(*starved_origins_.front(), now);
      starved_origins_.pop_front();
    }
    DispatchRequests(origin, now);
    if (done) done(std::move(response));
  }

  void OnBatchDone() {
    for (PooledConnection* const pooled : early_responses_) {
      const Callback done = std::exchange(pooled->done, nullptr);
      done(pooled->connection->TakeResponse(CURLE_OK));
    }
    early_responses_.clear();
    for (OriginState* const origin : unblocked_origins_)
      DispatchRequests(*origin, steady_clock::now());
    unblocked_origins_.clear();
  }

  void ScheduleTick(steady_clock::time_point now) {
    const steady_clock::time_point time =
        now + (backlogged_origins_.empty() ? kCleanupInterval : kTickInterval);
    if (origins_.empty() || next_tick_ <= time) return;
    next_tick_ = time;
    timer_.expires_at(time);
    timer_.async_wait([this, alive = std::weak_ptr(multi_)](boost::system::error_code error) {
      if (!error && !alive.expired()) Tick();
    });
  }

  // Expires and dispatches the queued requests.
  void Tick() {
    const steady_clock::time_point now = steady_clock::now();
    next_tick_ = steady_clock::time_point::max();
    starved_origins_.clear();
    std::vector<Callback> expired;
    for (OriginState* const origin : backlogged_origins_) {
      while (!origin->queue.empty() && origin->queue.front().deadline <= now) {
        expired.push_back(std::move(origin->queue.front().done));
        origin->queue.pop_front();
      }
      DispatchRequests(*origin, now);
      origin->is_backlogged = !origin->queue.empty();
      if (origin->is_backlogged && origin->connection_count == 0 && IsFull()) {
        starved_origins_.push_back(origin);
      }
    }
    std::erase_if(backlogged_origins_,
                  [](const OriginState* origin) { return !origin->is_backlogged; });
    if (now >= next_cleanup_) RemoveUnusedState(now);
    ScheduleTick(now);
    for (const Callback& done : expired) {
      done(absl::UnavailableError("no connection became available within " +
                                  absl::FormatDuration(options_.timeout)));
    }
  }

  void RemoveUnusedState(steady_clock::time_point now) {
    next_cleanup_ = now + kCleanupInterval;
    while (!idle_connections_.empty() &&
           now - idle_connections_.front().idle_since >= kMaxIdleTime) {
      CloseOldestIdleConnection();
    }
    std::erase_if(origins_, [](const auto& entry) {
      return entry.second.connection_count == 0 && !entry.second.is_backlogged;
    });
  }

  const ClientOptions options_;
  const TrustStore trust_store_;
  const Executor executor_;
  const std::shared_ptr<CurlMulti> multi_;
  std::map<std::tuple<uint16_t, bool, std::string>, OriginState, std::less<>> origins_;
  ConnectionList busy_connections_;
  ConnectionList idle_connections_;  // The least recently used is first.
  size_t lookup_count_ = 0;
  std::vector<OriginState*> backlogged_origins_;  // Includes every origin with queued requests.
  std::deque<OriginState*> starved_origins_;      // Those that had no connection at the last tick.
  // Collected inside libcurl's callbacks, for OnBatchDone().
  std::vector<PooledConnection*> early_responses_;
  std::vector<OriginState*> unblocked_origins_;
  boost::asio::steady_timer timer_;
  steady_clock::time_point next_tick_ = steady_clock::time_point::max();
  steady_clock::time_point next_cleanup_;
};

}  // namespace

absl::Status CheckProxyUrl(const std::string& url) {
  const absl::StatusOr<Url> parsed = Url::Parse(url);
  if (parsed.ok() && !parsed->https && parsed->target == "/") return absl::OkStatus();
  return absl::InvalidArgumentError(
      "the proxy's URL must have the form http://HOST:PORT or http://USER:PASSWORD@HOST:PORT");
}

absl::StatusOr<std::unique_ptr<Client>> Client::Create(const ClientOptions& options,
                                                       EventLoop& loop) {
  static const CURLcode kInitResult = curl_global_init(CURL_GLOBAL_DEFAULT);
  SUBGATE_CHECK(kInitResult == CURLE_OK);
  if (!options.proxy_url.empty()) SUBGATE_RETURN_IF_ERROR(CheckProxyUrl(options.proxy_url));
  absl::StatusOr<TrustStore> trust_store = LoadTrustStore(options.ca_file);
  if (!trust_store.ok()) return trust_store.status();
  return std::make_unique<ConnectionPool>(options, loop, *std::move(trust_store));
}

}  // namespace subgate::http
