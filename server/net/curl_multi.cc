#include "server/net/curl_multi.h"

#include <sys/epoll.h>

#include <algorithm>
#include <array>
#include <boost/asio/io_context.hpp>
#include <span>
#include <utility>

#include "server/util/check.h"

namespace subgate::http {

CurlMulti::CurlMulti(EventLoop& loop, Callbacks callbacks)
    : callbacks_(std::move(callbacks)),
      multi_(curl_multi_init()),
      epoll_(loop.context(), epoll_create1(EPOLL_CLOEXEC)),
      timer_(loop.context()) {
  SUBGATE_CHECK(multi_ != nullptr);
  curl_multi_setopt(multi_, CURLMOPT_SOCKETFUNCTION, OnSocketChange);
  curl_multi_setopt(multi_, CURLMOPT_SOCKETDATA, this);
  curl_multi_setopt(multi_, CURLMOPT_TIMERFUNCTION, OnTimeoutChange);
  curl_multi_setopt(multi_, CURLMOPT_TIMERDATA, this);
  curl_multi_setopt(multi_, CURLMOPT_PIPELINING, long{CURLPIPE_NOTHING});
}

CurlMulti::~CurlMulti() { curl_multi_cleanup(multi_); }

void CurlMulti::Add(CURL* transfer) {
  SUBGATE_CHECK(curl_multi_add_handle(multi_, transfer) == CURLM_OK);
  if (!is_waiting_for_sockets_) WaitForSockets();
}

void CurlMulti::Remove(CURL* transfer) { curl_multi_remove_handle(multi_, transfer); }

int CurlMulti::OnSocketChange(CURL*, curl_socket_t socket, int action, void* multi, void*) {
  static_cast<CurlMulti*>(multi)->WatchSocket(socket, action);
  return 0;
}

int CurlMulti::OnTimeoutChange(CURLM*, long timeout_ms, void* multi) {
  CurlMulti& self = *static_cast<CurlMulti*>(multi);
  self.deadline_ = timeout_ms < 0
                       ? TimePoint::max()
                       : std::chrono::steady_clock::now() + std::chrono::milliseconds(timeout_ms);
  self.ArmTimer();
  return 0;
}

// The kernel unregisters a socket when it is closed. ProcessSocketEvents() unregisters one that has
// an event while libcurl does not need it.
void CurlMulti::WatchSocket(int socket, int action) {
  if (action == CURL_POLL_REMOVE) {
    watched_sockets_.erase(socket);
    return;
  }
  watched_sockets_.insert(socket);
  epoll_event event = {.events = 0, .data = {.fd = socket}};
  if ((action & CURL_POLL_IN) != 0) event.events |= EPOLLIN;
  if ((action & CURL_POLL_OUT) != 0) event.events |= EPOLLOUT;
  if (epoll_ctl(epoll_.native_handle(), EPOLL_CTL_MOD, socket, &event) != 0) {
    // If this fails too, the transfer times out.
    epoll_ctl(epoll_.native_handle(), EPOLL_CTL_ADD, socket, &event);
  }
}

void CurlMulti::WaitForSockets() {
  is_waiting_for_sockets_ = true;
  epoll_.async_wait(boost::asio::posix::descriptor_base::wait_read,
                    [weak = weak_from_this()](boost::system::error_code error) {
                      const std::shared_ptr<CurlMulti> self = weak.lock();
                      if (error || self == nullptr) return;
                      self->ProcessSocketEvents();
                      self->WaitForSockets();
                    });
}

void CurlMulti::ProcessSocketEvents() {
  std::array<epoll_event, 128> events;
  const int event_count = epoll_wait(epoll_.native_handle(), events.data(), events.size(), 0);
  for (const epoll_event& event : std::span(events).first(std::max(event_count, 0))) {
    const int socket = event.data.fd;
    if (!watched_sockets_.contains(socket)) {
      epoll_ctl(epoll_.native_handle(), EPOLL_CTL_DEL, socket, nullptr);
      continue;
    }
    // A hang-up or an error is reported as input, so that libcurl reads what arrived before it.
    int ready = 0;
    if ((event.events & (EPOLLIN | EPOLLHUP | EPOLLERR)) != 0) ready |= CURL_CSELECT_IN;
    if ((event.events & EPOLLOUT) != 0) ready |= CURL_CSELECT_OUT;
    int running_count = 0;
    curl_multi_socket_action(multi_, socket, ready, &running_count);
  }
  FinishBatch();
}

// libcurl changes its timeout twice per request, so the timer is only ever moved earlier.
void CurlMulti::ArmTimer() {
  if (deadline_ >= timer_expiry_) return;
  timer_expiry_ = deadline_;
  timer_.expires_at(timer_expiry_);
  timer_.async_wait([weak = weak_from_this()](boost::system::error_code error) {
    const std::shared_ptr<CurlMulti> self = weak.lock();
    if (!error && self != nullptr) self->ProcessTimeout();
  });
}

void CurlMulti::ProcessTimeout() {
  timer_expiry_ = TimePoint::max();
  if (std::chrono::steady_clock::now() < deadline_) return ArmTimer();
  deadline_ = TimePoint::max();
  int running_count = 0;
  curl_multi_socket_action(multi_, CURL_SOCKET_TIMEOUT, 0, &running_count);
  FinishBatch();
}

void CurlMulti::FinishBatch() {
  int remaining_count = 0;
  while (const CURLMsg* const message = curl_multi_info_read(multi_, &remaining_count)) {
    if (message->msg != CURLMSG_DONE) continue;
    // Remove() invalidates `message`.
    CURL* const transfer = message->easy_handle;
    const CURLcode result = message->data.result;
    Remove(transfer);
    callbacks_.on_transfer_done(transfer, result);
  }
  callbacks_.on_batch_done();
}

}  // namespace subgate::http
