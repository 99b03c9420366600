#include "server/backends/nats/store/consumers.h"

#include <algorithm>

namespace subgate::nats::js {
namespace {

// A frontend can stop taking while its pull is on the way. What came for it then goes back after
// this many beats, before its ack wait costs an attempt.
constexpr int kUntakenBeats = 4;
// An owner's limit is usually far off, and then its other new durables need not be waited for.
constexpr size_t kOwnedSlack = 32;

// Moves whole records from the front of `records`: `max_bytes` at most, or one.
Delivery SplitOff(Bytes& records, size_t max_bytes) {
  Delivery delivery;
  size_t size = 0;
  wire::FieldReader reader(records.view());
  for (wire::Field field; reader.Next(field); ++delivery.message_count) {
    const auto end = static_cast<size_t>(field.bytes.data() + field.bytes.size() - records.data());
    if (end > max_bytes && size > 0) break;
    size = end;
  }
  if (size > 0) delivery.records.push_back(records.Slice(0, size));
  records.RemovePrefix(size);
  if (records.empty() || size == 0) records = {};
  return delivery;
}

}  // namespace

struct Consumers::Consumer {
  const SubscribeOptions options;
  const Waker waker;

  // The loop's own.
  uint64_t id = 0;
  AttachCall call = {};
  bool attached = false;
  bool greeted = false;
  size_t pulled_bytes = 0;
  absl::Time deadline = absl::InfiniteFuture();  // For a keeper to be there.
  int untaken_beats = 0;

  Mutex mutex = {};
  std::optional<Notice> notice ABSL_GUARDED_BY(mutex) = {};
  Bytes records ABSL_GUARDED_BY(mutex) = {};
  bool pulling ABSL_GUARDED_BY(mutex) = false;
  absl::Status end ABSL_GUARDED_BY(mutex) = {};
};

class Consumers::Handle final : public Subscription {
 public:
  Handle(Consumers& owner, std::shared_ptr<Consumer> consumer)
      : owner_(owner), consumer_(std::move(consumer)) {}

  ~Handle() override {
    owner_.uplink_.loop().Post(
        [&owner = owner_, consumer = consumer_] { owner.Detach(*consumer); });
  }

  Delivery Dequeue(size_t max_bytes) override {
    Consumer& consumer = *consumer_;
    const Lock lock(consumer.mutex);
    if (!consumer.end.ok()) return {.end = consumer.end};
    if (consumer.notice) {
      greeted_ = true;
      return {.notice = std::exchange(consumer.notice, std::nullopt)};
    }
    if (!consumer.records.empty()) return SplitOff(consumer.records, max_bytes);
    if (greeted_ && !std::exchange(consumer.pulling, true)) {
      owner_.uplink_.loop().Post([&owner = owner_, consumer = consumer_, max_bytes] {
        owner.Pull(*consumer, std::max<size_t>(max_bytes, 1));
      });
    }
    return {};
  }

  absl::Status ended() const override {
    const Lock lock(consumer_->mutex);
    return consumer_->end;
  }

 private:
  Consumers& owner_;
  const std::shared_ptr<Consumer> consumer_;
  bool greeted_ = false;
};

std::unique_ptr<Subscription> Consumers::Subscribe(SubscribeOptions options, Waker waker) {
  const std::shared_ptr<Consumer> consumer(new Consumer{std::move(options), std::move(waker)});
  uplink_.loop().Post([this, consumer] {
    const SubscribeOptions& asked = consumer->options;
    consumer->id = ++last_id_;
    consumer->call = {.durable = asked.durable,
                      .patterns = asked.patterns,
                      .max_in_flight = asked.max_in_flight,
                      .peer = asked.peer,
                      .owner = asked.owner,
                      .guarded = asked.may_attach != nullptr};
    consumer->deadline = uplink_.clock().Now() + kKeeperPatience;
    consumers_[consumer->id] = consumer;
    Attach(*consumer);
  });
  return std::make_unique<Handle>(*this, consumer);
}

void Consumers::BeginDrain() {
  uplink_.loop().Post([this] {
    draining_ = true;
    for (const auto& [id, consumer] : consumers_) {
      uplink_.Tell({.kind = Kind::kDismiss, .id = id});
      ReleaseUntaken(*consumer);
    }
  });
}

void Consumers::Attach(Consumer& consumer) {
  consumer.call.dismissed = draining_;
  uplink_.Tell({.kind = Kind::kAttach, .id = consumer.id, .body = Pack(consumer.call)});
}

void Consumers::Pull(Consumer& consumer, size_t max_bytes) {
  consumer.pulled_bytes = max_bytes;
  if (consumer.attached) {
    uplink_.Tell({.kind = Kind::kPull, .id = consumer.id, .body = Pack(max_bytes)});
  }
}

void Consumers::Detach(Consumer& consumer) {
  if (consumers_.erase(consumer.id) == 0) return;
  ReleaseUntaken(consumer);
  // Behind that release, and behind the acks that came before.
  uplink_.loop().Post(
      [this, id = consumer.id] { uplink_.Tell({.kind = Kind::kDetach, .id = id}); });
}

void Consumers::ReleaseUntaken(Consumer& consumer) {
  Bytes records;
  {
    const Lock lock(consumer.mutex);
    records = std::exchange(consumer.records, {});
  }
  std::vector<AckChange> changes;
  wire::ForEachRecord(records.view(), [&](const wire::MessageView& message) {
    changes.push_back({.ack_id = message.ack_id(), .action = AckChange::Action::kRelease});
  });
  if (!changes.empty()) durables_.Ack(changes, nullptr);
}

void Consumers::End(Consumer& consumer, const absl::Status& status) {
  const std::shared_ptr<Consumer> kept = consumers_.extract(consumer.id).mapped();
  {
    const Lock lock(consumer.mutex);
    consumer.end = status;
    consumer.records = {};
  }
  consumer.waker();
}

void Consumers::Judge(Consumer& consumer, std::string_view question) {
  DurableConfig config;
  std::optional<size_t> owned;
  if (!Unpack(question, config, owned) || !consumer.options.may_attach) {
    return End(consumer, UnreadableReply());
  }
  const absl::Status verdict = consumer.options.may_attach(config, owned);
  if (!verdict.ok()) return End(consumer, verdict);
  if (owned && consumer.options.may_attach(config, *owned + kOwnedSlack).ok()) {
    *owned += kOwnedSlack;
  }
  consumer.call.approved = std::move(config);
  consumer.call.max_owned = owned;
  Attach(consumer);
}

void Consumers::OnSession(bool connected) {
  const absl::Time deadline = uplink_.clock().Now() + kKeeperPatience;
  for (const auto& [id, consumer] : consumers_) {
    consumer->attached = false;
    consumer->deadline = std::min(consumer->deadline, deadline);
    if (connected) Attach(*consumer);
  }
}

void Consumers::OnFrame(const Frame& frame) {
  const auto found = consumers_.find(frame.id);
  if (found == consumers_.end()) return;
  Consumer& consumer = *found->second;
  if (frame.kind == Kind::kAsk) return Judge(consumer, frame.body);
  if (frame.kind == Kind::kEnded) return End(consumer, frame.status);
  if (frame.kind == Kind::kAttached) {
    consumer.attached = true;
    consumer.deadline = absl::InfiniteFuture();
    // From now on it neither creates the durable, nor minds a change of its patterns.
    consumer.call.patterns.clear();
    if (consumer.pulled_bytes > 0) Pull(consumer, consumer.pulled_bytes);
    if (std::exchange(consumer.greeted, true)) return;
    Notice notice{.kind = Notice::Kind::kSubscribed};
    Unpack(frame.body, notice.ack_wait);
    const Lock lock(consumer.mutex);
    consumer.notice = notice;
  } else {
    consumer.pulled_bytes = 0;
    consumer.untaken_beats = 0;
    if (draining_) return;
    Bytes records = Bytes::Copy(frame.body, memory_);
    const Lock lock(consumer.mutex);
    consumer.records = std::move(records);
    consumer.pulling = false;
  }
  consumer.waker();
}

void Consumers::OnBeat() {
  const absl::Time now = uplink_.clock().Now();
  for (auto next = consumers_.begin(); next != consumers_.end();) {
    Consumer& consumer = *next++->second;
    if (++consumer.untaken_beats == kUntakenBeats) ReleaseUntaken(consumer);
    if (now >= consumer.deadline && !uplink_.connected()) End(consumer, NoKeeper());
  }
}

}  // namespace subgate::nats::js
