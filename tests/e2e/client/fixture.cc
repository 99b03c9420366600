#include "tests/e2e/client/fixture.h"

#include <fcntl.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <iostream>

namespace subgate::client {
namespace {

std::string CreateTempDirectory() {
  std::string path = testing::TempDir() + "subgate-XXXXXX";
  if (mkdtemp(path.data()) == nullptr) throw std::runtime_error("cannot create " + path);
  return path;
}

bool ReadChunk(int file, std::string& text) {
  std::array<char, 4096> block;
  const ssize_t size = read(file, block.data(), block.size());
  if (size > 0) text.append(block.data(), static_cast<size_t>(size));
  return size > 0;
}

}  // namespace

std::vector<std::string> MakeNumberStrings(size_t count) {
  std::vector<std::string> numbers(count);
  for (size_t i = 0; i < count; ++i) numbers[i] = std::to_string(i);
  return numbers;
}

ClientTest::ClientTest() : directory_(CreateTempDirectory()) {}

ClientTest::~ClientTest() {
  if (server_pid_ != 0) StopServer(SIGTERM);
  if (HasFailure()) std::cerr << log_;
  std::filesystem::remove_all(directory_);
}

void ClientTest::StartServer(const std::vector<std::string>& flags) {
  std::vector<std::string> command_line = {
      SERVER_PROGRAM, "--grpc-listen=" + address_, "--admin-listen=127.0.0.1:0",
      "--http-listen=127.0.0.1:0", "--data-dir=" + (directory_ / "data").string()};
  command_line.insert(command_line.end(), flags.begin(), flags.end());
  std::vector<char*> arguments(command_line.size() + 1);
  std::ranges::transform(command_line, arguments.begin(),
                         [](std::string& word) { return word.data(); });
  std::array<char*, 1> environment = {};
  std::array<int, 2> log = {};
  server_pid_ = pipe2(log.data(), O_CLOEXEC) == 0 ? fork() : -1;
  if (server_pid_ < 0) {
    server_pid_ = 0;
    throw std::runtime_error("cannot start the server");
  }
  if (server_pid_ == 0) {
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    dup2(log[1], STDERR_FILENO);
    execve(SERVER_PROGRAM, arguments.data(), environment.data());
    _exit(1);
  }
  close(log[1]);
  started_ = true;
  const size_t start = log_.size();
  while (log_.find(" ready\n", start) == std::string::npos) {
    if (!ReadChunk(log[0], log_)) throw std::runtime_error("the server did not start: " + log_);
  }
  log_reader_ = std::thread([this, file = log[0]] {
    while (ReadChunk(file, log_)) {
    }
    close(file);
  });
}

void ClientTest::StopServer(int signal) {
  SignalServer(signal);
  SignalServer(SIGCONT);
  int wait_status = 0;
  waitpid(std::exchange(server_pid_, 0), &wait_status, 0);
  if (log_reader_.joinable()) log_reader_.join();
  EXPECT_TRUE(signal == SIGKILL || wait_status == 0) << "the server did not stop cleanly";
}

void ClientTest::SuspendServer() const {
  SignalServer(SIGSTOP);
  waitpid(server_pid_, nullptr, WUNTRACED);
}

std::unique_ptr<Client> ClientTest::Connect(ClientOptions options) {
  if (!started_) StartServer();
  options.address = address_;
  options.on_error = [this](const absl::Status& status) { errors_.Add(status); };
  return ValueOrThrow(Client::Connect(std::move(options)));
}

}  // namespace subgate::client
