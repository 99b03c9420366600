// One term of this gateway as the keeper: it runs the durables for all gateways, on the volume.
#pragma once

#include <map>
#include <memory>
#include <optional>
#include <string>

#include "server/backends/nats/store/session.h"
#include "server/backends/nats/store/switchboard.h"
#include "server/backends/nats/store/volume.h"

namespace subgate::nats::js {

// Its calls block.
class Keeper {
 public:
  // All of it outlives the keeper.
  struct Context {
    const Options& options;
    const Environment& environment;
    Clock& clock;
    Switchboard& switchboard;
    Bucket& bucket;
    DurableEngine::EventPublisher announce;
  };

  // Its beacons start at once.
  Keeper(Context context, std::shared_ptr<Volume> volume);
  // Hands the store over in good order, if the volume still works.
  ~Keeper();

  absl::Status Open();
  // Says that it is about to leave, and gives the other gateways a moment to act on that.
  void GiveNotice();

 private:
  // A gateway's session, or the last that it had.
  struct Guest {
    uint64_t number = 0;
    std::shared_ptr<Session> session;
    int absent_beats = 0;
  };

  // These run on the loop.
  void Beat();
  void Signal(Beacon::Phase phase);
  void Receive(const std::string& bytes);
  void Verify();
  void ForEachSession(const std::function<void(Session&)>& visit);

  void Close();
  void SayGoodbye(bool orderly);

  const Context context_;
  const std::shared_ptr<Volume> volume_;
  const std::shared_ptr<Loop> loop_ = std::make_shared<Loop>();
  // In this order, because the engine's last callbacks use the window.
  std::optional<Deduplicator> duplicates_;
  std::unique_ptr<DurableEngine> engine_;
  std::optional<PatternPublisher> pattern_publisher_;
  Pool pool_;
  std::optional<Desk> desk_;
  std::shared_ptr<void> listener_;

  // The loop's own.
  Beacon beacon_;
  std::map<std::string, Guest, std::less<>> guests_;
  absl::Time beaten_at_;
  int doubts_ = 0;
};

}  // namespace subgate::nats::js
