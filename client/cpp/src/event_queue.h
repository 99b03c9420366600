// A gRPC completion queue whose tags are Event objects that carry their own handlers.
#pragma once

#include <grpcpp/completion_queue.h>

#include <functional>
#include <memory>
#include <optional>
#include <utility>

namespace subgate::client {

// The base class of objects that contain an Event and must outlive its pending operation.
class EventOwner {
 public:
  virtual ~EventOwner() = default;
};

// The tag of one kind of gRPC operation. At most one operation per Event is pending at a time.
class Event {
 public:
  explicit Event(std::function<void(bool ok)> handler) : handler_(std::move(handler)) {}

  // Returns the tag. Keeps `owner` alive until the handler has returned.
  void* Arm(std::shared_ptr<EventOwner> owner) {
    owner_ = std::move(owner);
    return this;
  }

  void Dispatch(bool ok) {
    const std::shared_ptr<EventOwner> owner = std::move(owner_);
    handler_(ok);
  }

 private:
  const std::function<void(bool)> handler_;
  std::shared_ptr<EventOwner> owner_;
};

struct Completion {
  void Dispatch() const { static_cast<Event*>(tag)->Dispatch(ok); }

  void* tag = nullptr;
  bool ok = false;
};

// Only one thread at a time may call Next() or TryNext().
class EventQueue {
 public:
  grpc::CompletionQueue& queue() { return queue_; }

  // Blocks until there is a completion. Busy-polls first if recent waits were shorter than the
  // time set by SetBusyPollTime().
  Completion Next();
  std::optional<Completion> TryNext();

 private:
  grpc::CompletionQueue queue_;
  int consecutive_short_waits_ = 0;
};

}  // namespace subgate::client
