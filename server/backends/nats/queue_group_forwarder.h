// Forwards a queue group's messages to a member on another gateway. That is needed when the local
// member that NATS chose has unsubscribed, or has no permission for their subject.
//
// They are sent on $SG.live.give.GATEWAY.GROUP.SUBJECT, where GROUP is in base64url.
#pragma once

#include <atomic>
#include <string>
#include <string_view>

#include "server/backends/nats/inbound_batcher.h"
#include "server/backends/nats/peer_registry.h"
#include "server/util/scoped_handle.h"

namespace subgate::nats {

// Thread-safe. Close `connection` before destroying it.
class QueueGroupForwarder {
 public:
  QueueGroupForwarder(const std::string& gateway_name, Connection& connection, PeerRegistry& peers,
                      InboundBatcher& batcher, const Environment& environment);

  // Drops and counts the messages for which no gateway has a member.
  void ForwardMessages(const Batch& messages, std::string_view group);
  // The number of runs, of messages with one subject, that are still being forwarded.
  int pending_run_count() const { return pending_run_count_; }

 private:
  void SendRun(Batch run, const std::string& subject_prefix);
  void HandleForwardedMessage(const InboundMessage& message);

  Connection& connection_;
  PeerRegistry& peers_;
  InboundBatcher& batcher_;
  const Environment& environment_;
  NatsMetrics metrics_;
  const std::string local_prefix_;
  std::atomic<int> pending_run_count_ = 0;
  const ScopedHandle subscription_;
};

}  // namespace subgate::nats
