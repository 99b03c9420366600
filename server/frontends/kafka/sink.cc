#include <algorithm>
#include <list>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "server/frontends/bridge/batch_bisector.h"
#include "server/frontends/bridge/loop_detection.h"
#include "server/frontends/kafka/records.h"
#include "server/frontends/kafka/workers.h"
#include "server/util/check.h"
#include "server/util/status_macros.h"
#include "wire/error.h"
#include "wire/text.h"

namespace subgate::bridges::kafka {
namespace {

using Action = AckChange::Action;

constexpr int kMaxInFlightRecords = 65'536;
constexpr size_t kMaxInFlightBytes = 8 << 20;
// Slightly less than librdkafka's default batch.size.
constexpr size_t kProduceBatchBytes = 900 << 10;
constexpr int kLingerMs = 20;
constexpr absl::Duration kDeliveryReportTimeout = absl::Seconds(10);

bool IsSizeError(rd_kafka_resp_err_t error) {
  return error == RD_KAFKA_RESP_ERR_MSG_SIZE_TOO_LARGE ||
         error == RD_KAFKA_RESP_ERR_RECORD_LIST_TOO_LARGE;
}

// Returns true if one record can cause `error`. A compacted topic rejects records without a key.
bool IsRecordError(rd_kafka_resp_err_t error) {
  return IsSizeError(error) || error == RD_KAFKA_RESP_ERR_INVALID_RECORD;
}

// The durable delivers one message of each key at a time, so no failure here reorders a key.
//
// Kafka rejects a whole batch because of one record. The sink then stops dequeuing and bisects the
// rejected records. Only a record that fails alone becomes a dead letter.
class Sink final : public Worker {
 public:
  Sink(Bridge& bridge, const std::vector<const Route*>& routes)
      : Worker(bridge),
        durables_(bridge.context().broker.durables()),
        topic_name_(routes.front()->topic),
        durable_name_(bridge.options().GetDurableName(*routes.front())),
        hop_(bridge.FormatHop(topic_name_)),
        has_source_(std::ranges::any_of(bridge.options().routes, [&](const Route& route) {
          return route.is_inbound() && route.topic == topic_name_;
        })) {
    for (const Route* route : routes) patterns_.push_back(route->subject);
    // RunStep() retries, and reports the error.
    DeclareDurable().IgnoreError();
  }

 private:
  struct InFlightChunk;
  struct InFlightRecord {
    InFlightChunk* chunk;
    std::string_view encoded_message;
    std::string_view ack_id;  // Empty once the message is settled.
  };
  // One element of Delivery::records. It owns the bytes that its records point into.
  struct InFlightChunk {
    Bytes bytes;
    absl::Time next_extension_time;
    std::vector<InFlightRecord> records = {};
    size_t unsettled_count = 0;
  };
  // The records that were passed to librdkafka since the last flush.
  struct ProduceBatch {
    size_t record_count = 0;
    size_t bytes = 0;
    absl::Time start_time;
  };

  absl::Status RunStep() override {
    if (client_ == nullptr) SUBGATE_RETURN_IF_ERROR(Open());
    error_.Update(client_->Poll());
    if (error_.ok()) ProduceNextBatch();
    SendAcks();
    SUBGATE_RETURN_IF_ERROR(error_);
    ExtendAckDeadlines();
    UpdateState();
    return absl::OkStatus();
  }

  void Disconnect() override {
    // Releasing does not count as a failed attempt. It comes first, because closing can take long.
    for (InFlightChunk& chunk : chunks_) {
      for (InFlightRecord& record : chunk.records) {
        if (!record.ack_id.empty()) Settle(record, Action::kRelease);
      }
    }
    rejected_records_.clear();
    bisector_ = {};
    SendAcks();
    subscription_ = nullptr;
    topic_ = nullptr;
    client_ = nullptr;
    batch_ = {};
    unreported_count_ = 0;
    error_ = absl::OkStatus();
  }

  bool HasPendingWork() const override { return !chunks_.empty() && state() == State::kUp; }

  absl::Status DeclareDurable() {
    const absl::StatusOr<std::shared_ptr<Principal>> principal = bridge().GetPrincipal();
    SUBGATE_RETURN_IF_ERROR(principal.status());
    principal_ = *principal;
    SUBGATE_RETURN_IF_ERROR(principal_->CheckReadAll(patterns_));
    const std::string& owner = principal_->name();
    const absl::StatusOr<DurableInfo> existing = durables_.Get(durable_name_);
    if (wire::HasReason(existing.status(), wire::Reason::kDurableNotFound)) {
      return durables_.Create({.name = durable_name_, .patterns = patterns_, .owner = owner})
          .status();
    }
    SUBGATE_RETURN_IF_ERROR(existing.status());
    if (existing->config.callback) {
      return absl::FailedPreconditionError("an HTTP callback has the name " +
                                           wire::Quote(durable_name_) + "; choose another durable");
    }
    if (!owner.empty() && existing->config.owner != owner) {
      return absl::PermissionDeniedError(absl::StrCat("the durable ", wire::Quote(durable_name_),
                                                      " does not belong to ", wire::Quote(owner),
                                                      "; choose another, or set its owner"));
    }
    if (existing->config.patterns == patterns_) return absl::OkStatus();
    // The user controls the durable's other settings.
    const auto set_patterns = [&](DurableConfig& config) { config.patterns = patterns_; };
    return durables_.Update(durable_name_, set_patterns).status();
  }

  absl::Status Open() {
    SUBGATE_RETURN_IF_ERROR(DeclareDurable());
    auto client = Client::Open(
        *this,
        {.topic = topic_name_,
         .properties = {{"enable.idempotence", "true"},
                        // Producing a record again after a timeout could duplicate it.
                        {"message.timeout.ms", "0"},
                        // The Kafka broker enforces the size limit.
                        {"message.max.bytes", "1000000000"},
                        // ProduceNextBatch() flushes, so this only keeps a batch together.
                        {"linger.ms", std::to_string(kLingerMs)},
                        // Java's default, so that all producers map a key to the same partition.
                        {"partitioner", "murmur2_random"},
                        {"topic.metadata.propagation.max.ms", "5000"}},
         .on_delivery = [this](const rd_kafka_message_t& report) { OnDeliveryReport(report); }});
    SUBGATE_RETURN_IF_ERROR(client.status());
    client_ = *std::move(client);
    topic_.reset(rd_kafka_topic_new(client_->get(), topic_name_.c_str(), nullptr));
    if (topic_ == nullptr) {
      return MakeKafkaError("cannot open " + wire::Quote(topic_name_), rd_kafka_last_error());
    }
    auto subscription = principal_->Subscribe({.durable = durable_name_,
                                               .max_in_flight = kMaxInFlightRecords,
                                               .peer = "bridge " + bridge().options().GetName()},
                                              waker());
    SUBGATE_RETURN_IF_ERROR(subscription.status());
    subscription_ = *std::move(subscription);
    return absl::OkStatus();
  }

  // One batch accumulates in librdkafka while the previous one is in flight, and is flushed once
  // that is acknowledged. Producing without this limit is slower: librdkafka's thread spins while a
  // partition has one batch in flight and another that is ready.
  void ProduceNextBatch() {
    if (unreported_count_ == 0 && !rejected_records_.empty()) RetryRejectedRecords();
    if (batch_.bytes < kProduceBatchBytes / 2) error_.Update(DequeueRecords());
    if (batch_.record_count == 0) return;
    const bool linger_expired = Now() > batch_.start_time + absl::Milliseconds(kLingerMs);
    if (unreported_count_ > batch_.record_count && !linger_expired) return;
    batch_ = {};
    rd_kafka_flush(client_->get(), 1);
    waker()();
  }

  absl::Status DequeueRecords() {
    // While Kafka is unreachable, messages stay in the backlog, where another gateway can get them.
    if (!client_->statistics().connected || stopping() || !rejected_records_.empty() ||
        in_flight_bytes_ >= kMaxInFlightBytes) {
      return subscription_->ended();
    }
    Delivery delivery = subscription_->Dequeue(kProduceBatchBytes - batch_.bytes);
    if (!delivery.empty()) {
      waker()();
    } else if (chunks_.empty()) {
      last_produce_failed_ = false;
    }
    if (delivery.notice && delivery.notice->kind == Notice::Kind::kSubscribed) {
      ack_wait_ = delivery.notice->ack_wait;
    }
    for (Bytes& bytes : delivery.records) ProduceChunk(std::move(bytes));
    return delivery.end;
  }

  void ProduceChunk(Bytes bytes) {
    in_flight_bytes_ += bytes.size();
    InFlightChunk& chunk =
        chunks_.emplace_back(InFlightChunk{std::move(bytes), Now() + ack_wait_ / 3});
    wire::ForEachRecord(chunk.bytes.view(), [&](const wire::MessageView& message) {
      chunk.records.push_back({&chunk, message.encoded(), message.ack_id()});
    });
    chunk.unsettled_count = chunk.records.size();
    for (InFlightRecord& record : chunk.records) ProduceRecord(record);
  }

  void ProduceRecord(InFlightRecord& record) {
    wire::MessageView message;
    message.Parse(record.encoded_message);
    if (ContainsHop(message.header(kHopsHeader).value_or(""), hop_)) {
      ++bridge().counters().echoes;
      Settle(record, Action::kAck);
      return;
    }
    // The hop lets this bridge's source recognize the record as an echo.
    const rd_kafka_resp_err_t error = ProduceMessage(
        client_->get(), topic_.get(), message, has_source_ ? hop_ : std::string_view(), &record);
    if (error == RD_KAFKA_RESP_ERR_NO_ERROR) {
      if (unreported_count_ == 0) last_progress_time_ = Now();
      if (batch_.record_count == 0) batch_.start_time = Now();
      ++unreported_count_;
      ++batch_.record_count;
      batch_.bytes += record.encoded_message.size();
    } else if (IsRecordError(error)) {
      MoveToDeadLetters(record, error);
    } else {
      SetProduceError(error);
    }
  }

  void OnDeliveryReport(const rd_kafka_message_t& report) {
    InFlightRecord& record = *static_cast<InFlightRecord*>(report._private);
    SUBGATE_DCHECK(unreported_count_ > 0);
    --unreported_count_;
    received_report_ = true;
    if (report.err == RD_KAFKA_RESP_ERR_NO_ERROR) {
      ++newly_delivered_count_;
      Settle(record, Action::kAck);
    } else if (!IsRecordError(report.err)) {
      SetProduceError(report.err);
    } else if (bisector_.done()) {
      rejected_records_.push_back(&record);
    } else if (bisector_.current().size() == 1) {
      MoveToDeadLetters(record, report.err);
    }
  }

  void SetProduceError(rd_kafka_resp_err_t error) {
    last_produce_failed_ = true;
    if (error_.ok()) error_ = MakeKafkaError("cannot write to " + wire::Quote(topic_name_), error);
  }

  // Produces the next range of `rejected_records_`. All earlier delivery reports must have arrived.
  void RetryRejectedRecords() {
    const auto get_unsettled_records = [this] {
      std::vector<InFlightRecord*> records;
      for (size_t i = bisector_.current().begin; i < bisector_.current().end; ++i) {
        if (!rejected_records_[i]->ack_id.empty()) records.push_back(rejected_records_[i]);
      }
      return records;
    };
    if (bisector_.done()) bisector_.Start(rejected_records_.size());
    // The current range has been produced, so its unsettled records were rejected.
    if (bisector_.current().size() > 1 && !get_unsettled_records().empty()) bisector_.Split();
    while (!bisector_.done() && get_unsettled_records().empty()) bisector_.Advance();
    if (bisector_.done()) {
      rejected_records_.clear();
      return;
    }
    for (InFlightRecord* record : get_unsettled_records()) ProduceRecord(*record);
  }

  void MoveToDeadLetters(InFlightRecord& record, rd_kafka_resp_err_t error) {
    wire::MessageView message;
    message.Parse(record.encoded_message);
    const std::string reason = absl::StrCat("the topic ", wire::Quote(topic_name_),
                                            " rejected the record: ", rd_kafka_err2str(error));
    // This change is sent at once, because it points into `reason`.
    Settle(record, Action::kReject, reason);
    durables_.Ack({&pending_acks_.back(), 1}, nullptr);
    pending_acks_.pop_back();
    waker()();
    bridge().ReportFailedMessage(
        IsSizeError(error) ? FailureReason::kTooLarge : FailureReason::kRejected,
        absl::StrCat("message ", message.sequence(), " of the durable ", wire::Quote(durable_name_),
                     ", now a dead letter: ", reason));
  }

  void Settle(InFlightRecord& record, Action action, std::string_view reason = {}) {
    SUBGATE_DCHECK(!record.ack_id.empty());
    pending_acks_.push_back({.ack_id = record.ack_id, .action = action, .reason = reason});
    record.ack_id = {};
    --record.chunk->unsettled_count;
  }

  // Passes `pending_acks_` to the broker, and frees the chunks that are completely settled.
  void SendAcks() {
    if (!pending_acks_.empty()) {
      durables_.Ack(pending_acks_, nullptr);
      pending_acks_.clear();
      waker()();
    }
    if (received_report_) last_progress_time_ = Now();
    received_report_ = false;
    if (newly_delivered_count_ > 0) last_produce_failed_ = false;
    bridge().counters().outbound += newly_delivered_count_;
    newly_delivered_count_ = 0;
    // `rejected_records_` points into the chunks, even after those records are settled.
    if (!rejected_records_.empty()) return;
    for (const InFlightChunk& chunk : chunks_) {
      if (chunk.unsettled_count == 0) in_flight_bytes_ -= chunk.bytes.size();
    }
    chunks_.remove_if([](const InFlightChunk& chunk) { return chunk.unsettled_count == 0; });
  }

  // Keeps in-flight messages from timing out during a Kafka outage of any length.
  void ExtendAckDeadlines() {
    const absl::Time now = Now();
    for (InFlightChunk& chunk : chunks_) {
      if (now < chunk.next_extension_time) continue;
      chunk.next_extension_time = now + ack_wait_ / 3;
      std::vector<AckChange> changes;
      for (const InFlightRecord& record : chunk.records) {
        if (!record.ack_id.empty()) changes.push_back({record.ack_id, Action::kExtend});
      }
      if (!changes.empty()) durables_.Ack(changes, nullptr);
    }
  }

  void UpdateState() {
    if (const absl::Status status = client_->CheckConnectivity(); !status.ok()) {
      SetState(State::kDown, std::string(status.message()));
    } else if (unreported_count_ > 0 && Now() > last_progress_time_ + kDeliveryReportTimeout) {
      SetState(State::kDown,
               absl::StrCat("Kafka has acknowledged no record of ", wire::Quote(topic_name_),
                            " for ", absl::FormatDuration(kDeliveryReportTimeout)));
    } else if (client_->statistics().connected && !last_produce_failed_) {
      SetState(State::kUp);
    }
  }

  Durables& durables_;
  const std::string topic_name_;
  const std::string durable_name_;
  const std::string hop_;
  const bool has_source_;  // The bridge also consumes this topic.
  std::vector<std::string> patterns_;

  std::shared_ptr<Principal> principal_;
  std::unique_ptr<Subscription> subscription_;
  absl::Duration ack_wait_ = DurableConfig().ack_wait;
  std::list<InFlightChunk> chunks_;
  size_t in_flight_bytes_ = 0;
  std::vector<AckChange> pending_acks_;

  std::unique_ptr<Client> client_;
  TopicHandle topic_;
  absl::Status error_;  // If it is not OK, the client must be replaced.
  ProduceBatch batch_;
  size_t unreported_count_ = 0;  // Produced records without a delivery report, `batch_` included.
  // What OnDeliveryReport() has seen since the last SendAcks().
  int64_t newly_delivered_count_ = 0;
  bool received_report_ = false;
  absl::Time last_progress_time_;
  // While it is set, a connection alone does not make the state kUp.
  bool last_produce_failed_ = false;

  std::vector<InFlightRecord*> rejected_records_;
  BatchBisector bisector_;  // Over `rejected_records_`.
};

}  // namespace

std::unique_ptr<Worker> CreateSink(Bridge& bridge, const std::vector<const Route*>& routes) {
  return std::make_unique<Sink>(bridge, routes);
}

}  // namespace subgate::bridges::kafka
