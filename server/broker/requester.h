// The interface through which a frontend sends requests and receives their replies.
#pragma once

#include <cstdint>
#include <functional>
#include <span>
#include <string_view>

#include "absl/status/status.h"
#include "absl/time/time.h"
#include "server/broker/batch.h"
#include "server/broker/publish.h"

namespace subgate {

constexpr absl::Duration kDefaultRequestTimeout = absl::Seconds(5);

struct RequestOptions {
  int64_t tag = 0;
  absl::Duration timeout = kDefaultRequestTimeout;
  // If negative, all replies that arrive before the timeout are delivered.
  int32_t max_replies = 1;
};

// A reply or an error. If `message` and `error` are both unset, a request that has received replies
// reached its timeout.
struct Reply {
  int64_t tag = 0;
  // The encoded Message, valid during the callback.
  std::string_view message = {};
  // The gateway's error, or the responder's.
  absl::Status error = {};
  bool more = false;
};

// Called on any thread, one call at a time, possibly inside Send() or shortly after the requester
// is destroyed. One request's replies arrive in order, and the last has `more` unset. It must not
// block or call the broker, except to destroy the requester.
using ReplyHandler = std::function<void(std::span<const Reply>)>;

// Destroying it cancels its requests. Only one Send() may run at a time.
class Requester {
 public:
  virtual ~Requester() = default;

  // Sends each message as a request, with the options of the same index. `resume` runs once,
  // possibly inside this call; after kPause, send no more until it has.
  virtual Flow Send(Batch requests, std::span<const RequestOptions> options,
                    PublisherState* publisher, std::function<void()> resume) = 0;
};

}  // namespace subgate
