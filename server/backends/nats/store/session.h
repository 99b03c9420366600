// What the keeper does for one gateway: its publishes, acks, consumers and admin calls.
#pragma once

#include <deque>
#include <map>
#include <memory>

#include "server/backends/embedded/durable_engine.h"
#include "server/backends/nats/store/channel.h"
#include "server/backends/nats/store/pattern_publisher.h"
#include "server/broker/deduplicator.h"

namespace subgate::nats::js {

// What sessions share. It is valid until they are closed.
struct Desk {
  DurableEngine& engine;
  Deduplicator& duplicates;
  PatternPublisher& pattern_publisher;
  Pool& pool;
  MemoryBudget& memory;
  // False while the keeper may have been replaced without knowing it.
  std::function<bool()> may_deliver;
};

// Sends a reply to one call. It can be used on any thread, at any time.
using Reply = std::function<void(absl::Status status, std::string body)>;

// Carries out a call from kCreate to kPurgeDead, on the pool.
void ServeAdmin(const Desk& desk, const Frame& frame, const Reply& reply);

// For the keeper's loop only.
class Session : public std::enable_shared_from_this<Session> {
 public:
  Session(const Desk& desk, std::shared_ptr<Loop> loop, Channel::Wiring wiring);
  ~Session() { Close(); }

  Channel& channel() { return channel_; }
  void Receive(const Packet& packet);
  void Beat();
  // Detaches its consumers, at no attempt, and ignores all further calls. Replies still go out.
  void Close();

 private:
  struct Consumer {
    std::unique_ptr<Subscription> subscription;
    bool greeted = false;
    bool dismissed = false;
    size_t pulled_bytes = 0;
    bool starved = false;
  };

  // Returns a function that any thread can call, and that runs `task` on the loop.
  template <typename Task>
  auto OnLoop(Task task);
  Reply ReplyTo(uint64_t id);

  void Dequeue(const Frame& frame);
  void Publish(const Frame& frame);
  void Ack(const Frame& frame);
  void Attach(uint64_t id, const AttachCall& call, const PatternPublisher::Pin& announced);
  void End(uint64_t id, const absl::Status& status);
  void Serve(uint64_t id);
  void ServeStarved();
  bool CanDeliver() const;

  const Desk& desk_;
  const std::shared_ptr<Loop> loop_;
  Channel channel_;
  bool closed_ = false;
  bool stopped_waiting_ = false;
  PublisherState publisher_;
  std::map<uint64_t, Consumer> consumers_;
  std::deque<uint64_t> starved_;  // They have pulled, and wait for room in the channel.
};

}  // namespace subgate::nats::js
