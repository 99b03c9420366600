#include "tests/benchmarks/driver/socket.h"

#include <arpa/inet.h>
#include <netinet/tcp.h>
#include <sys/epoll.h>
#include <sys/socket.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cerrno>
#include <chrono>
#include <span>
#include <system_error>
#include <thread>
#include <unordered_set>
#include <vector>

namespace subgate::bench {
namespace {

constexpr size_t kReadSize = size_t{256} << 10;
constexpr std::chrono::microseconds kPollTime{100};

template <typename Result>
Result CheckSystemCall(Result result, const char* call) {
  if (result < 0) Fail(std::system_error(errno, std::generic_category(), call).what());
  return result;
}

}  // namespace

// A thread that reads a subset of the sockets until the process ends.
class Poller {
 public:
  // There is one poller per core, and they are assigned round-robin.
  static Poller& GetNextPoller() {
    static auto& pollers = *new std::vector<Poller>(std::thread::hardware_concurrency());
    static std::atomic<size_t> next_index = 0;
    return pollers[next_index++ % pollers.size()];
  }

  static Poller& GetBusyPoller() {
    static auto& poller = *new Poller(kPollTime);
    return poller;
  }

  explicit Poller(std::chrono::microseconds poll_time = {}) {
    std::thread(&Poller::Run, this, poll_time).detach();
  }

  void Add(Socket& socket) {
    const std::lock_guard lock(mutex_);
    sockets_.insert(&socket);
    epoll_event event = {.events = EPOLLIN, .data = {.ptr = &socket}};
    CheckSystemCall(epoll_ctl(epoll_, EPOLL_CTL_ADD, socket.fd_, &event), "epoll_ctl");
  }

  void Remove(Socket& socket) {
    const std::lock_guard lock(mutex_);
    sockets_.erase(&socket);
  }

 private:
  void Run(std::chrono::microseconds poll_time) {
    Socket::is_poller_thread_ = true;
    std::string scratch;
    std::array<epoll_event, 128> events = {};
    for (std::chrono::steady_clock::time_point poll_until;;) {
      const int timeout = std::chrono::steady_clock::now() < poll_until ? 0 : -1;
      const int count = epoll_wait(epoll_, events.data(), events.size(), timeout);
      if (count == 0) std::this_thread::yield();
      if (count == 0 || (count < 0 && errno == EINTR)) continue;
      for (const epoll_event& event :
           std::span(events).first(CheckSystemCall(count, "epoll_wait"))) {
        const std::lock_guard lock(mutex_);
        auto* socket = static_cast<Socket*>(event.data.ptr);
        if (sockets_.contains(socket)) socket->Receive(scratch);
      }
      poll_until = std::chrono::steady_clock::now() + poll_time;
    }
  }

  const int epoll_ = CheckSystemCall(epoll_create1(0), "epoll_create1");
  std::mutex mutex_;
  std::unordered_set<Socket*> sockets_;
};

Socket::Socket(const Endpoint& endpoint, Parser parse)
    : fd_(CheckSystemCall(socket(AF_INET, SOCK_STREAM, 0), "socket")),
      parse_(std::move(parse)),
      poller_(endpoint.busy_poll ? Poller::GetBusyPoller() : Poller::GetNextPoller()) {
  const sockaddr_in address = {.sin_family = AF_INET,
                               .sin_port = htons(endpoint.port),
                               .sin_addr = {htonl(INADDR_LOOPBACK)}};
  CheckSystemCall(connect(fd_, reinterpret_cast<const sockaddr*>(&address), sizeof address),
                  "connect");
  const int enabled = 1;
  CheckSystemCall(setsockopt(fd_, IPPROTO_TCP, TCP_NODELAY, &enabled, sizeof enabled),
                  "setsockopt");
  if (!endpoint.ca_file.empty()) tls_.emplace(fd_, endpoint.ca_file);
  poller_.Add(*this);
}

Socket::~Socket() {
  poller_.Remove(*this);
  close(fd_);
}

void Socket::Flush() {
  Output& output = GetCurrentOutput();
  if (output.size == 0) return;
  const std::lock_guard lock(send_mutex_);
  std::string_view bytes(output.bytes.data(), output.size);
  if (tls_) bytes = tls_->Encrypt(bytes);
  while (!bytes.empty()) {
    bytes.remove_prefix(
        CheckSystemCall(send(fd_, bytes.data(), bytes.size(), MSG_NOSIGNAL), "send"));
  }
  output.size = 0;
}

void Socket::Receive(std::string& scratch) {
  const size_t incomplete_size = incomplete_.size();
  scratch.resize(std::max(scratch.size(), incomplete_size + kReadSize + Tls::kMaxRecordSize));
  incomplete_.copy(scratch.data(), incomplete_size);
  const ssize_t count = recv(fd_, scratch.data() + incomplete_size, kReadSize, MSG_DONTWAIT);
  if (count < 0 && errno == EAGAIN) return;
  if (CheckSystemCall(count, "recv") == 0) Fail("the server closed the connection");
  std::string_view input(
      scratch.data(),
      incomplete_size + (tls_ ? tls_->Decrypt(scratch.data() + incomplete_size, count) : count));
  while (const size_t size = parse_(input)) input.remove_prefix(size);
  incomplete_ = input;
  Flush();
}

}  // namespace subgate::bench
