// Runs a libcurl multi handle on an EventLoop, through the socket-action API.
#pragma once

#include <curl/curl.h>

#include <boost/asio/posix/stream_descriptor.hpp>
#include <boost/asio/steady_timer.hpp>
#include <chrono>
#include <functional>
#include <memory>

#include "absl/container/flat_hash_set.h"
#include "server/util/event_loop.h"

namespace subgate::http {

// libcurl's sockets are in a separate epoll instance, whose descriptor the loop waits on. A socket
// stays registered between transfers, which saves two system calls per request. Use it only on the
// loop, and create it with std::make_shared.
class CurlMulti : public std::enable_shared_from_this<CurlMulti> {
 public:
  // These run outside libcurl's own callbacks, so they may call Add() and Remove().
  struct Callbacks {
    // `transfer` has already been removed.
    std::function<void(CURL* transfer, CURLcode result)> on_transfer_done;
    // Runs after each batch of socket events or timeouts, and after its `on_transfer_done` calls.
    std::function<void()> on_batch_done;
  };

  CurlMulti(EventLoop& loop, Callbacks callbacks);
  // All transfers must have been removed.
  ~CurlMulti();

  // The transfer starts later, on the loop.
  void Add(CURL* transfer);
  // Does nothing if `transfer` is not running.
  void Remove(CURL* transfer);

 private:
  using TimePoint = std::chrono::steady_clock::time_point;

  static int OnSocketChange(CURL*, curl_socket_t socket, int action, void* multi, void*);
  static int OnTimeoutChange(CURLM*, long timeout_ms, void* multi);

  void WatchSocket(int socket, int action);
  void WaitForSockets();
  void ProcessSocketEvents();
  void ArmTimer();
  void ProcessTimeout();
  void FinishBatch();

  const Callbacks callbacks_;
  CURLM* const multi_;
  boost::asio::posix::stream_descriptor epoll_;
  bool is_waiting_for_sockets_ = false;
  absl::flat_hash_set<int> watched_sockets_;  // Those whose events libcurl currently needs.
  boost::asio::steady_timer timer_;
  TimePoint deadline_ = TimePoint::max();      // When libcurl asked to be called.
  TimePoint timer_expiry_ = TimePoint::max();  // At or before `deadline_`.
};

}  // namespace subgate::http
