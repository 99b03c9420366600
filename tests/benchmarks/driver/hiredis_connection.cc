// Redis through hiredis's blocking calls, pipelined for maximum throughput.
#include <hiredis/hiredis.h>
#include <sys/socket.h>

#include <thread>

#include "tests/benchmarks/driver/connection.h"

namespace subgate::bench {
namespace {

class HiredisConnection final : public Connection {
 public:
  explicit HiredisConnection(int port) : context_(redisConnect("127.0.0.1", port)) {
    if (context_->err != 0) Fail(context_->errstr);
    context_->reader->maxbuf = 0;
  }

  ~HiredisConnection() override {
    shutdown(context_->fd, SHUT_RDWR);
    if (reader_.joinable()) reader_.join();
    redisFree(context_);
  }

  void Publish(std::string_view subject, std::string_view data) override {
    const char* arguments[] = {"PUBLISH", subject.data(), data.data()};
    const size_t sizes[] = {7, subject.size(), data.size()};
    redisAppendCommandArgv(context_, 3, arguments, sizes);
    ++pending_reply_count_;
    if (pending_reply_count_ % kPipelineDepth == 0) Flush();
  }

  // One pipeline's replies are read while Redis works on the next.
  void Flush() override {
    for (int done = 0; done == 0;) {
      if (redisBufferWrite(context_, &done) != REDIS_OK) Fail(context_->errstr);
    }
    for (; pending_reply_count_ > kPipelineDepth; --pending_reply_count_) {
      if (!ReadReply([](const redisReply&) {})) Fail(context_->errstr);
    }
  }

  void Subscribe(std::span<const std::string> patterns, std::string_view,
                 const Handler& handler) override {
    redisAppendCommand(context_, "SUBSCRIBE %s", patterns.front().c_str());
    if (!ReadReply([](const redisReply&) {})) Fail(context_->errstr);
    reader_ = std::thread([this, &handler] {
      while (ReadReply([&](const redisReply& reply) {
        handler({reply.element[2]->str, reply.element[2]->len});
      })) {
      }
    });
  }

 private:
  static constexpr size_t kPipelineDepth = 1024;

  bool ReadReply(auto handle_reply) {
    void* reply = nullptr;
    if (redisGetReply(context_, &reply) != REDIS_OK) return false;
    const redisReply& response = *static_cast<redisReply*>(reply);
    if (response.type == REDIS_REPLY_ERROR) Fail(response.str);
    handle_reply(response);
    freeReplyObject(reply);
    return true;
  }

  redisContext* const context_;
  size_t pending_reply_count_ = 0;
  std::thread reader_;
};

}  // namespace

std::unique_ptr<Connection> ConnectHiredis(const Endpoint& endpoint) {
  return std::make_unique<HiredisConnection>(endpoint.port);
}

}  // namespace subgate::bench
