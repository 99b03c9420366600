// Compares the engine with a list-based model under random publishes, ack changes, timeouts,
// disconnects, seeks and restarts.
#include <algorithm>
#include <list>
#include <random>
#include <set>

#include "tests/unit/backends/embedded/engine_fixture.h"

namespace subgate::testing {
namespace {

// All times are whole seconds, which the backoff's jitter cannot cross.
constexpr int kAckWait = 4;
constexpr int kMaxAttempts = 4;
constexpr int kMaxBackoff = 4;

struct ModelConsumer {
  std::unique_ptr<TestConsumer> subscription;
  int limit;
  int last_response_time = -1000;
};

struct ModelMessage {
  enum class State : uint8_t { kPending, kDead, kRemoved };
  std::string data;
  std::string key;
  int publish_time = 0;
  State state = State::kPending;
  int failures = 0;
  int redelivery_time = 0;
  bool accepts_late_ack = false;
  bool isolated = false;
  int64_t sequence = 0;

  ModelConsumer* consumer = nullptr;
  std::string ack_id = {};
  int delivery_time = 0;
  std::optional<int> extended_deadline = {};

  bool pending() const { return state == State::kPending; }
  void ResetAttempts() {
    failures = 0;
    redelivery_time = 0;
    isolated = false;
  }
};
using State = ModelMessage::State;

class Model {
 public:
  Model(EngineFixture& fixture, std::mt19937& random, const int& now, DurableConfig config)
      : fixture_(fixture), random_(random), now_(now), config_(std::move(config)) {
    config_.ack_wait = absl::Seconds(kAckWait);
    config_.max_attempts = kMaxAttempts;
    config_.max_backoff = absl::Seconds(kMaxBackoff);
    fixture_.CreateDurable(config_);
  }

  void RecordPublish(const TestMessage& sent) {
    if (std::ranges::count(config_.patterns, sent.subject) == 0) return;
    messages_.push_back({sent.data, config_.ordered ? "all" : sent.key, now_});
  }

  void RunRandomAction() {
    const int choice = PickBelow(100);
    if (choice < 10) return AttachConsumer();
    if (choice < 15) return DetachConsumer();
    if (choice < 20) return RemoveDeadLetter();
    if (choice < 21) return Seek();
    for (int response_count = 1 + PickBelow(4); response_count > 0; --response_count) Respond();
  }

  void ExpireDeadlines() {
    for (ModelMessage& message : messages_) {
      if (message.consumer == nullptr) continue;
      const int deadline =
          std::min(std::max(message.delivery_time, message.consumer->last_response_time) + kAckWait,
                   message.delivery_time + 5 * kAckWait);
      if (message.extended_deadline.value_or(deadline) > now_) continue;
      message.isolated = false;
      ChargeAttempt(message, std::nullopt, true);
    }
  }

  // Charges no attempt, as in a drain.
  void DetachAll() {
    consumers_.clear();
    for (ModelMessage& message : messages_) message.consumer = nullptr;
  }

  // Receives every deliverable message, and compares the engine with the model.
  void VerifyState() {
    for (int idle_rounds = 0; idle_rounds < 2; ++idle_rounds) {
      for (ModelConsumer& consumer : consumers_) {
        for (const ReceivedMessage& received : consumer.subscription->Poll()) {
          idle_rounds = -1;
          ASSERT_NO_FATAL_FAILURE(RecordDelivery(consumer, received));
        }
      }
      if (idle_rounds < 1) fixture_.WaitForStorage();
    }
    for (const ModelConsumer& consumer : consumers_) {
      const ModelMessage* next = FindNextMessage();
      ASSERT_FALSE(next != nullptr && CanReceive(consumer, *next)) << next->data;
    }
    const DurableInfo info = fixture_.GetInfo(config_.name);
    ASSERT_EQ(info.backlog_count,
              std::ranges::count(messages_, State::kPending, &ModelMessage::state));
    ASSERT_EQ(info.dead_letter_count,
              std::ranges::count(messages_, State::kDead, &ModelMessage::state));
    ASSERT_EQ(info.in_flight_count, std::ssize(messages_) - CountInFlight(nullptr));
    const auto oldest = std::ranges::find_if(messages_, &ModelMessage::pending);
    ASSERT_EQ(info.oldest_age, oldest == messages_.end()
                                   ? std::nullopt
                                   : std::optional(absl::Seconds(now_ - oldest->publish_time)));
  }

  void VerifyFinalState() {
    Strings dead;
    for (const DeadLetter& letter : fixture_.ListDeadLetters(config_.name))
      dead.push_back(ParseMessage(letter.message).data);
    EXPECT_EQ(dead, ListPayloads(State::kDead));
    ValueOrThrow(fixture_.durables().PurgeDeadLetters(config_.name, {}));
    const Strings remaining = fixture_.ConsumeBacklog(config_.name);
    const Strings expected = ListPayloads(State::kPending);
    EXPECT_EQ(std::multiset(remaining.begin(), remaining.end()),
              std::multiset(expected.begin(), expected.end()));
  }

 private:
  int PickBelow(size_t limit) { return static_cast<int>(random_() % limit); }
  int CountInFlight(const ModelConsumer* consumer) const {
    return static_cast<int>(std::ranges::count(messages_, consumer, &ModelMessage::consumer));
  }
  bool CanReceive(const ModelConsumer& consumer, const ModelMessage& next) const {
    for (const ModelMessage& message : messages_) {
      if (message.consumer == &consumer && (message.isolated || next.isolated)) return false;
    }
    return CountInFlight(&consumer) < consumer.limit;
  }
  Strings ListPayloads(State state) const {
    Strings data;
    for (const ModelMessage& message : messages_) {
      if (message.state == state) data.push_back(message.data);
    }
    return data;
  }

  // Returns the first message that is due and is the first pending one of its key.
  ModelMessage* FindNextMessage() {
    std::set<std::string> keys;
    for (ModelMessage& message : messages_) {
      if (!message.pending() || (!message.key.empty() && !keys.insert(message.key).second))
        continue;
      if (message.consumer == nullptr && message.redelivery_time <= now_) return &message;
    }
    return nullptr;
  }

  void RecordDelivery(ModelConsumer& consumer, const ReceivedMessage& received) {
    ModelMessage* message = FindNextMessage();
    ASSERT_NE(message, nullptr) << received.data;
    ASSERT_EQ(received.data, message->data);
    ASSERT_EQ(received.attempt, message->failures + 1);
    ASSERT_TRUE(CanReceive(consumer, *message));
    ASSERT_TRUE(message->sequence == 0 || message->sequence == received.sequence);
    message->sequence = received.sequence;
    message->consumer = &consumer;
    message->ack_id = received.ack_id;
    message->delivery_time = now_;
    message->extended_deadline.reset();
    deliveries_.emplace_back(received, message);
  }

  void ChargeAttempt(ModelMessage& message, std::optional<int> delay, bool accepts_late_ack) {
    message.consumer = nullptr;
    message.accepts_late_ack = accepts_late_ack;
    ++message.failures;
    if (message.failures >= kMaxAttempts) message.state = State::kDead;
    message.redelivery_time =
        now_ + delay.value_or(std::min(kMaxBackoff, 1 << (message.failures - 1)));
  }

  void AttachConsumer() {
    const int limit = 1 + PickBelow(8);
    if (consumers_.size() < 3)
      consumers_.push_back({fixture_.AttachConsumer(limit, config_.name), limit});
  }

  void DetachConsumer() {
    if (consumers_.empty()) return;
    const bool charge = CountInFlight(&consumers_.front()) == 1;
    for (ModelMessage& message : messages_) {
      if (message.consumer != &consumers_.front()) continue;
      message.isolated = true;
      if (charge)
        ChargeAttempt(message, message.failures == 0 ? std::optional(0) : std::nullopt, true);
      message.consumer = nullptr;
    }
    consumers_.pop_front();
  }

  // Mostly responds to a recent delivery, whose ack id may be stale.
  void Respond() {
    if (deliveries_.empty()) return;
    const size_t candidate_count =
        std::min<size_t>(deliveries_.size(), PickBelow(4) == 0 ? 200 : 10);
    const auto& [received, message] =
        deliveries_[deliveries_.size() - 1 - PickBelow(candidate_count)];
    const auto action = PickBelow(2) == 0 ? Action::kAck : static_cast<Action>(1 + PickBelow(4));
    const std::optional<int> delay =
        PickBelow(2) == 0 ? std::optional(1 + PickBelow(6)) : std::nullopt;
    const absl::Status status = fixture_.Respond(
        received, action, delay ? std::optional(absl::Seconds(*delay)) : std::nullopt);
    const bool current = message->consumer != nullptr && message->ack_id == received.ack_id;
    EXPECT_EQ(status.ok(), current || action == Action::kAck) << status;
    if (current && action != Action::kExtend && action != Action::kRelease) {
      message->consumer->last_response_time = now_;
    }
    if (action == Action::kAck) {
      if (message->pending() || message->accepts_late_ack) message->state = State::kRemoved;
      message->consumer = nullptr;
    } else if (current && action == Action::kExtend) {
      message->extended_deadline = now_ + delay.value_or(kAckWait);
    } else if (current && action == Action::kRelease) {
      message->consumer = nullptr;
      message->redelivery_time = now_ + delay.value_or(0);
    } else if (current) {
      message->isolated = false;
      ChargeAttempt(*message, delay, false);
      if (action == Action::kReject) message->state = State::kDead;
    }
  }

  void RemoveDeadLetter() {
    const auto dead = std::ranges::find(messages_, State::kDead, &ModelMessage::state);
    if (dead == messages_.end()) return;
    // The model does not know that a requeued message waits for a later one of its key.
    const bool requeue =
        dead->key.empty() || std::ranges::none_of(messages_, [&](const ModelMessage& other) {
          return other.pending() && other.key == dead->key;
        });
    const std::vector<int64_t> sequences = {dead->sequence, dead->sequence, 1 << 30};
    EXPECT_EQ(ValueOrThrow(requeue ? fixture_.durables().RequeueDeadLetters(config_.name, sequences)
                                   : fixture_.durables().PurgeDeadLetters(config_.name, sequences)),
              1);
    dead->state = requeue ? State::kPending : State::kRemoved;
    dead->ResetAttempts();
  }

  void Seek() {
    const int age = PickBelow(20);
    ValueOrThrow(
        fixture_.durables().Seek(config_.name, fixture_.clock.WallTime() - absl::Seconds(age)));
    for (ModelMessage& message : messages_) {
      message.consumer = nullptr;
      if (message.publish_time < now_ - age) {
        if (message.pending()) message.state = State::kRemoved;
      } else if (message.state == State::kRemoved &&
                 absl::Seconds(now_ - message.publish_time) < config_.retention) {
        message.state = State::kPending;
        message.ResetAttempts();
      }
    }
    if (!deliveries_.empty()) {
      EXPECT_THAT(fixture_.Respond(deliveries_.back().first, Action::kAck),
                  FailsWith(wire::Reason::kStaleAckId, "seek"));
    }
    deliveries_.clear();
  }

  EngineFixture& fixture_;
  std::mt19937& random_;
  const int& now_;
  DurableConfig config_;
  std::list<ModelMessage> messages_;
  std::list<ModelConsumer> consumers_;
  std::vector<std::pair<ReceivedMessage, ModelMessage*>> deliveries_;
};

class ModelTest : public EngineTest, public ::testing::WithParamInterface<int> {};

TEST_P(ModelTest, TheEngineAgreesWithTheModel) {
  std::mt19937 random(GetParam());
  int now = 0;
  int count = 0;
  std::list<Model> models;
  models.emplace_back(
      *this, random, now,
      DurableConfig{.name = "wide", .patterns = {"a", "b"}, .retention = absl::Seconds(15)});
  models.emplace_back(
      *this, random, now,
      DurableConfig{.name = "narrow", .patterns = {"a"}, .ordered = GetParam() % 3 == 0});
  const auto restart = [&] {
    engine->BeginDrain();
    for (Model& model : models) model.DetachAll();
    Restart();
  };
  for (int step = 0; step < 1000; ++step) {
    const uint32_t choice = random() % 200;
    if (choice < 24) {
      std::vector<TestMessage> batch(1 + random() % (choice == 0 ? 60 : 6));
      for (TestMessage& sent : batch) {
        sent = {std::to_string(count++), random() % 2 == 0 ? "" : std::to_string(random() % 4),
                std::string(1, "abc"[random() % 3])};
        for (Model& model : models) model.RecordPublish(sent);
      }
      Publish(batch);
    } else if (choice < 50) {
      ++now;
      Advance(absl::Seconds(1));
      for (Model& model : models) model.ExpireDeadlines();
    } else if (choice < 51) {
      restart();
    } else {
      (random() % 2 == 0 ? models.front() : models.back()).RunRandomAction();
    }
    for (Model& model : models) model.VerifyState();
    ASSERT_FALSE(HasFailure()) << "at step " << step;
  }
  restart();
  Advance(absl::Minutes(1));
  for (Model& model : models) model.VerifyFinalState();
  EXPECT_EQ(CountMessageRows(), 0);
}

INSTANTIATE_TEST_SUITE_P(Seeds, ModelTest, ::testing::Range(0, 9));

}  // namespace
}  // namespace subgate::testing
