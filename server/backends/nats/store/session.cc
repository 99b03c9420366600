#include "server/backends/nats/store/session.h"

#include <algorithm>
#include <atomic>

#include "server/broker/publish_pipeline.h"

namespace subgate::nats::js {
namespace {

// Past it, consumers are sent nothing until their gateway has caught up.
constexpr size_t kMaxChannelBacklog = size_t{8} << 20;

// Live delivery is the publishing gateway's, so here a message has one live receiver unless that
// gateway knows better.
class DistantReceivers final : public LiveStage {
 public:
  explicit DistantReceivers(const std::vector<uint32_t>& indexes_without_receiver)
      : indexes_without_receiver_(indexes_without_receiver) {}

  absl::StatusOr<bool> Deliver(const Batch& /*batch*/, std::span<const uint32_t> origins,
                               std::span<MessageOutcome> outcomes,
                               absl::FunctionRef<absl::Status()> accept) override {
    for (uint32_t i = 0; i < outcomes.size(); ++i) {
      if (Heard(origins.empty() ? i : origins[i])) ++outcomes[i].receivers;
    }
    SUBGATE_RETURN_IF_ERROR(accept());
    return false;
  }
  void PausePublisher(BackpressureToken /*token*/) override {}

  // Leaves only the durables in the counts.
  void Discount(std::vector<MessageOutcome>& outcomes) const {
    for (uint32_t i = 0; i < outcomes.size(); ++i) {
      if (!outcomes[i].duplicate && Heard(i)) --outcomes[i].receivers;
    }
  }

 private:
  bool Heard(uint32_t index) const {
    return !std::ranges::binary_search(indexes_without_receiver_, index);
  }

  const std::vector<uint32_t>& indexes_without_receiver_;
};

// The replies to one publish.
struct Receipt {
  void Stored(std::vector<MessageOutcome> outcomes) {
    if (sent.exchange(true)) return;
    DistantReceivers(indexes_without_receiver).Discount(outcomes);
    reply({}, Pack(outcomes));
  }

  Reply reply;
  std::vector<uint32_t> indexes_without_receiver;
  std::atomic<bool> sent = false;
};

}  // namespace

template <typename Task>
auto Session::OnLoop(Task task) {
  return [loop = loop_, weak = weak_from_this(), task = std::move(task)](auto... arguments) {
    loop->Post([weak, task, ... arguments = std::move(arguments)] {
      if (const std::shared_ptr<Session> session = weak.lock()) task(*session, arguments...);
    });
  };
}

Session::Session(const Desk& desk, std::shared_ptr<Loop> loop, Channel::Wiring wiring)
    : desk_(desk), loop_(std::move(loop)), channel_([&] {
        wiring.schedule = [this] { OnLoop([](Session& self) { self.channel_.Flush(); })(); };
        return std::move(wiring);
      }()) {}

Reply Session::ReplyTo(uint64_t id) {
  return OnLoop([id](Session& self, const absl::Status& status, const std::string& body) {
    self.channel_.Send({.kind = Kind::kReply, .id = id, .status = status, .body = body});
  });
}

void Session::Receive(const Packet& packet) {
  channel_.Receive(packet, [this](const Frame& frame) {
    if (!closed_) Dequeue(frame);
  });
  ServeStarved();
}

void Session::Beat() {
  channel_.Beat();
  ServeStarved();
  // For the publishes that were not yet stored at the last call.
  if (stopped_waiting_ && !closed_) desk_.engine.StopWaiting(publisher_);
}

void Session::Close() {
  closed_ = true;
  starved_.clear();
  for (const auto& [id, consumer] : consumers_) {
    if (consumer.subscription != nullptr) desk_.engine.BeginLeaving(*consumer.subscription);
  }
  consumers_.clear();
}

void Session::Dequeue(const Frame& frame) {
  const auto consumer = consumers_.find(frame.id);
  switch (frame.kind) {
    case Kind::kPublish:
      return Publish(frame);
    case Kind::kAck:
      return Ack(frame);
    case Kind::kStopWaiting:
      stopped_waiting_ = true;
      return desk_.engine.StopWaiting(publisher_);
    case Kind::kAttach:
      if (AttachCall call; Unpack(frame.body, call)) {
        consumers_[frame.id] = {.dismissed = call.dismissed};
        Attach(frame.id, call, nullptr);
      }
      return;
    case Kind::kPull:
      if (consumer != consumers_.end()) Unpack(frame.body, consumer->second.pulled_bytes);
      return Serve(frame.id);
    case Kind::kDismiss:
      if (consumer == consumers_.end()) return;
      consumer->second.dismissed = true;
      if (consumer->second.subscription) desk_.engine.BeginLeaving(*consumer->second.subscription);
      return;
    case Kind::kDetach:
      consumers_.erase(frame.id);
      return;
    default:
      return ServeAdmin(desk_, frame, ReplyTo(frame.id));
  }
}

void Session::Publish(const Frame& frame) {
  PublishCall call;
  if (!Unpack(frame.body, call)) return;
  if (call.wait_for && stopped_waiting_) {
    call.wait_for->timeout = std::min(call.wait_for->timeout, absl::ZeroDuration());
  }
  const auto receipt =
      std::make_shared<Receipt>(ReplyTo(frame.id), std::move(call.indexes_without_receiver));
  DistantReceivers live(receipt->indexes_without_receiver);
  // The flow is of no use here: each gateway bounds what it has waiting.
  RunPublish(
      {.live = live,
       .store = desk_.engine,
       .deduplicator = desk_.duplicates,
       .memory = desk_.memory,
       .on_persisted =
           [receipt](std::vector<MessageOutcome> safe) { receipt->Stored(std::move(safe)); }},
      Batch::FromValidatedRecords(Bytes::Copy(call.records, desk_.memory)),
      {.require = call.require, .wait_for = call.wait_for, .publisher = &publisher_},
      [receipt, waits = call.wait_for.has_value()](absl::StatusOr<PublishResult> result) {
        if (!result.ok()) return receipt->reply(result.status(), {});
        receipt->Stored(std::move(result->messages));
        if (waits) receipt->reply({}, Pack(result->confirmations));
      });
}

void Session::Ack(const Frame& frame) {
  AckCall call;
  if (!Unpack(frame.body, call)) return;
  AckDone done;
  if (call.awaited) {
    done = [reply = ReplyTo(frame.id)](const absl::StatusOr<std::vector<AckFailure>>& failures) {
      reply(failures.status(), failures.ok() ? Pack(*failures) : "");
    };
  } else {
    channel_.Send({.kind = Kind::kReply, .id = frame.id});
  }
  desk_.engine.durables().Ack(call.changes, std::move(done), call.owner);
}

void Session::Attach(uint64_t id, const AttachCall& call, const PatternPublisher::Pin& announced) {
  const auto consumer = consumers_.find(id);
  if (consumer == consumers_.end()) return;
  std::optional<std::string> question;
  bool creates = false;
  const auto may_attach = [&](const DurableConfig& config, std::optional<size_t> owned) {
    if (call.guarded && (call.approved != config || owned > call.max_owned)) {
      question = Pack(config, owned);
    }
    creates = owned.has_value();
    return question || (creates && announced == nullptr) ? absl::CancelledError()
                                                         : absl::OkStatus();
  };
  absl::StatusOr<std::unique_ptr<Subscription>> subscription =
      desk_.engine.Subscribe({.patterns = call.patterns,
                              .durable = call.durable,
                              .max_in_flight = call.max_in_flight,
                              .peer = call.peer,
                              .owner = call.owner,
                              .may_attach = may_attach},
                             OnLoop([id](Session& self) { self.Serve(id); }));
  if (question) {
    consumers_.erase(consumer);
    return channel_.Send({.kind = Kind::kAsk, .id = id, .body = *question});
  }
  if (creates && announced == nullptr) {
    const PatternPublisher::Pin pin = desk_.pattern_publisher.Hold(call.patterns);
    return desk_.pattern_publisher.Announce(
        pin, OnLoop([id, call, pin](Session& self, const absl::Status& status) {
          status.ok() ? self.Attach(id, call, pin) : self.End(id, status);
        }));
  }
  if (!subscription.ok()) return End(id, subscription.status());
  consumer->second.subscription = *std::move(subscription);
  if (consumer->second.dismissed) desk_.engine.BeginLeaving(*consumer->second.subscription);
  Serve(id);
}

void Session::End(uint64_t id, const absl::Status& status) {
  if (consumers_.erase(id) > 0) channel_.Send({.kind = Kind::kEnded, .id = id, .status = status});
}

bool Session::CanDeliver() const {
  return channel_.backlog() < kMaxChannelBacklog && desk_.may_deliver();
}

void Session::Serve(uint64_t id) {
  const auto found = consumers_.find(id);
  if (found == consumers_.end() || found->second.subscription == nullptr) return;
  Consumer& consumer = found->second;
  if (consumer.greeted && (consumer.pulled_bytes == 0 || !CanDeliver())) {
    if (consumer.pulled_bytes > 0 && !std::exchange(consumer.starved, true)) starved_.push_back(id);
    if (const absl::Status end = consumer.subscription->ended(); !end.ok()) End(id, end);
    return;
  }
  const Delivery delivery = consumer.subscription->Dequeue(consumer.pulled_bytes);
  if (!delivery.end.ok()) return End(id, delivery.end);
  if (delivery.notice) {
    consumer.greeted = true;
    channel_.Send({.kind = Kind::kAttached, .id = id, .body = Pack(delivery.notice->ack_wait)});
  }
  for (const Bytes& records : delivery.records) {
    consumer.pulled_bytes = 0;
    channel_.Send({.kind = Kind::kRecords, .id = id, .body = records.view()});
  }
}

void Session::ServeStarved() {
  for (size_t left = starved_.size(); left > 0 && CanDeliver(); --left) {
    const uint64_t id = starved_.front();
    starved_.pop_front();
    if (const auto found = consumers_.find(id); found != consumers_.end()) {
      found->second.starved = false;
    }
    Serve(id);
  }
}

}  // namespace subgate::nats::js
