// This gateway's way to the keeper, whichever gateway that is just now.
#pragma once

#include <atomic>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>

#include "server/backends/nats/store/channel.h"
#include "server/backends/nats/store/pattern_cache.h"
#include "server/backends/nats/store/switchboard.h"

namespace subgate::nats::js {

// How long a publish, an ack or a consumer waits for a keeper.
constexpr absl::Duration kKeeperPatience = absl::Seconds(10);

absl::Status NoKeeper();

// For its loop only, unless a call says otherwise.
class Uplink {
 public:
  struct Call {
    Kind kind;
    std::string body;
    // It may be sent to the next keeper even if the last one may have carried it out.
    bool repeatable = false;
    // Once a keeper has it, it may take any time.
    bool slow = false;
    // Returns whether another reply is to come. After an error, none does.
    std::function<bool(const absl::Status&, std::string_view body)> on_reply;
  };
  // Whoever else uses the session.
  struct Party {
    std::function<void(bool connected)> on_session;
    std::function<void(const Frame&)> on_frame;
    std::function<void()> on_beat;
    // Whether another gateway keeps the store, and answers.
    std::function<void(bool served)> on_served;
  };

  Uplink(Switchboard& switchboard, PatternCache& pattern_cache, Clock& clock);

  Loop& loop() { return *loop_; }
  Clock& clock() { return clock_; }

  // These are thread-safe.
  void Start(Party party);
  // Fails all calls, later ones too, and ends the loop.
  void Stop();
  void Hear(const Beacon& beacon);
  void Submit(Call call);
  void StopWaiting();
  bool connected() const { return connected_; }
  // Of the calls that have had no reply.
  size_t waiting_bytes() const { return waiting_bytes_; }

  // Does nothing without a session.
  void Tell(const Frame& frame);

 private:
  struct Pending {
    Call call;
    size_t cost = 0;
    absl::Time deadline;
    bool sent = false;
    bool answered = false;
  };

  void Beat();
  void Follow(const Beacon& beacon);
  void Connect();
  void Disconnect(bool orderly);
  void Receive(const std::string& bytes);
  void Answer(uint64_t id, const absl::Status& status, std::string_view body);
  void FailIf(const std::function<bool(const Pending&)>& doomed, const absl::Status& status);
  void Transmit(uint64_t id, Pending& pending);
  void ReportService();

  Switchboard& switchboard_;
  PatternCache& pattern_cache_;
  Clock& clock_;
  const std::shared_ptr<Loop> loop_ = std::make_shared<Loop>();
  std::shared_ptr<void> listener_;
  Party party_;
  std::atomic<bool> connected_ = false;
  std::atomic<size_t> waiting_bytes_ = 0;

  Beacon keeper_;
  std::optional<Channel> channel_;
  uint64_t sessions_ = 0;
  int beats_ = 0;
  std::optional<bool> served_;
  bool stopped_waiting_ = false;
  uint64_t last_call_ = 0;
  std::map<uint64_t, Pending> calls_;
};

}  // namespace subgate::nats::js
