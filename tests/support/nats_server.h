// Real NATS servers on loopback, with JetStream. nats-server must be on the PATH.
#pragma once

#include <arpa/inet.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <filesystem>
#include <list>
#include <stdexcept>
#include <string>
#include <thread>
#include <vector>

namespace subgate::testing {

// Binds a free port with SO_REUSEADDR, without listening. The kernel then assigns it to no other
// socket, but a server can still bind it.
class ReservedPort {
 public:
  ReservedPort() : socket_(socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0)) {
    const int enabled = 1;
    socklen_t size = sizeof address_;
    if (setsockopt(socket_, SOL_SOCKET, SO_REUSEADDR, &enabled, sizeof enabled) != 0 ||
        bind(socket_, address(), size) != 0 || getsockname(socket_, address(), &size) != 0) {
      throw std::runtime_error("cannot reserve a port");
    }
  }
  ~ReservedPort() { close(socket_); }
  ReservedPort(const ReservedPort&) = delete;
  ReservedPort& operator=(const ReservedPort&) = delete;

  std::string number() const { return std::to_string(ntohs(address_.sin_port)); }
  std::string url() const { return "nats://127.0.0.1:" + number(); }
  bool IsListening() {
    const int client = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
    const bool connected = connect(client, address(), sizeof address_) == 0;
    close(client);
    return connected;
  }

 private:
  sockaddr* address() { return reinterpret_cast<sockaddr*>(&address_); }

  const int socket_;
  sockaddr_in address_ = {.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
};

// Keeps its ports and its store across restarts. The process is killed when the thread that started
// it exits.
class NatsServer {
 public:
  explicit NatsServer(std::string directory) : directory_(std::move(directory)) {}
  ~NatsServer() { Kill(); }

  std::string url() const { return port_.url(); }
  std::string route_url() const { return route_port_.url(); }

  // A non-empty `routes`, a comma-separated list of URLs, makes the server a cluster node.
  void Start(const std::string& routes = "") {
    std::filesystem::create_directories(directory_);
    std::vector<std::string> command = {
        "nats-server", "-a",  "127.0.0.1", "-p", port_.number(),
        "-js",         "-sd", directory_,  "-l", directory_ + "/log"};
    if (!routes.empty()) {
      command.insert(command.end(), {"--name", "n" + port_.number(), "--cluster_name", "test",
                                     "--cluster", route_url(), "--routes", routes});
    }
    std::vector<char*> arguments(command.size() + 1);
    for (size_t i = 0; i < command.size(); ++i) arguments[i] = command[i].data();
    pid_ = fork();
    if (pid_ == 0) {
      prctl(PR_SET_PDEATHSIG, SIGKILL);
      execvp(arguments[0], arguments.data());
      _exit(127);
    }
    while (!port_.IsListening()) {
      if (waitpid(pid_, nullptr, WNOHANG) != 0) {
        pid_ = 0;
        throw std::runtime_error("nats-server did not start; scripts/test --all installs it");
      }
      std::this_thread::sleep_for(std::chrono::milliseconds(5));
    }
  }

  void SendSignal(int signal) const {
    if (pid_ > 0) kill(pid_, signal);
  }
  void Kill() {
    SendSignal(SIGKILL);
    if (pid_ > 0) waitpid(pid_, nullptr, 0);
    pid_ = 0;
  }

 private:
  const std::string directory_;
  ReservedPort port_;
  ReservedPort route_port_;
  pid_t pid_ = 0;
};

// Returns once each node accepts connections. JetStream may still be electing a leader.
inline std::list<NatsServer> StartNats(const std::string& directory, int node_count = 1) {
  std::list<NatsServer> nodes;
  std::string routes;
  for (int i = 0; i < node_count; ++i) {
    const NatsServer& node = nodes.emplace_back(directory + "/nats-" + std::to_string(i));
    routes += (i == 0 ? "" : ",") + node.route_url();
  }
  for (NatsServer& node : nodes) node.Start(node_count == 1 ? "" : routes);
  return nodes;
}

}  // namespace subgate::testing
