// A one-shot timer on the monotonic clock, whose handler runs from a completion queue.
#pragma once

#include <grpcpp/alarm.h>

#include <functional>
#include <memory>
#include <utility>

#include "client/cpp/src/event_queue.h"
#include "client/cpp/src/monotonic_time.h"

namespace subgate::client {

// Not thread-safe: the owner's mutex guards it.
//
// It does not rely on gRPC to wait for the deadline, because gRPC's timer thread sleeps on the wall
// clock even for a monotonic deadline.
class Timer {
 public:
  // `handler` runs once per Start(), even after FireNow(), and must call MarkFired().
  Timer(grpc::CompletionQueue& queue, std::function<void(bool)> handler)
      : queue_(queue), event_(std::move(handler)) {}

  // Does nothing if running(). Keeps `owner` alive until the handler has returned.
  void Start(absl::Duration delay, std::shared_ptr<EventOwner> owner);
  // Makes a running timer expire immediately.
  void FireNow();
  void MarkFired();
  bool running() const { return running_; }

 private:
  class Scheduler;

  grpc::CompletionQueue& queue_;
  Event event_;
  grpc::Alarm alarm_;  // Only posts `event_` to `queue_`.
  MonotonicTime deadline_ = MonotonicTime::InfiniteFuture();
  bool running_ = false;
};

}  // namespace subgate::client
