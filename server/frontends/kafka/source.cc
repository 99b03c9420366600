#include <algorithm>
#include <deque>
#include <optional>
#include <utility>

#include "absl/strings/str_cat.h"
#include "server/frontends/bridge/inbound_publisher.h"
#include "server/frontends/kafka/dead_letter_writer.h"
#include "server/frontends/kafka/offset_manager.h"
#include "server/frontends/kafka/records.h"
#include "server/frontends/kafka/workers.h"
#include "server/util/status_macros.h"
#include "wire/error.h"
#include "wire/text.h"

namespace subgate::bridges::kafka {
namespace {

constexpr int kMaxRecordsPerStep = 2048;
constexpr absl::Duration kCommitInterval = absl::Seconds(1);
// Longer than the session timeout, which a group needs to remove a crashed member.
constexpr absl::Duration kJoinTimeout = absl::Seconds(30);
// How long commits may fail, or a partition's leader be unreachable, before the state is kDown.
constexpr absl::Duration kFaultGracePeriod = absl::Seconds(5);

// Tracks an error condition that counts only if it persists.
class DebouncedStatus {
 public:
  void Update(absl::Status status, absl::Time now) {
    if (status_.ok()) first_failure_time_ = now;
    status_ = std::move(status);
  }
  bool ok() const { return status_.ok(); }
  // Returns the latest error if all updates for at least `duration` were errors, and otherwise OK.
  absl::Status GetIfPersistent(absl::Duration duration, absl::Time now) const {
    return now - first_failure_time_ >= duration ? status_ : absl::OkStatus();
  }

 private:
  absl::Status status_;
  absl::Time first_failure_time_;
};

class Source final : public Worker {
 public:
  Source(Bridge& bridge, const Route& route)
      : Worker(bridge),
        route_(route),
        has_sink_(std::ranges::any_of(
            bridge.options().routes,
            [&](const Route& other) { return other.is_outbound() && other.topic == route.topic; })),
        reader_(bridge.options(), route, bridge.FormatHop(route.topic)) {}

 private:
  // `offsets` may be committed once the publisher has completed `message_count` messages.
  struct Checkpoint {
    uint64_t message_count;
    Offsets offsets;
  };

  absl::Status RunStep() override {
    if (draining() && !subscribed_) return absl::OkStatus();
    if (client_ == nullptr) SUBGATE_RETURN_IF_ERROR(Open());
    SUBGATE_RETURN_IF_ERROR(client_->Poll());
    if (!subscribed_ && client_->statistics().connected) SUBGATE_RETURN_IF_ERROR(JoinGroup());
    publisher_->Poll();
    if (subscribed_) ReadRecords();
    publisher_->Poll();
    // After a permission is revoked, the publisher drops every record. Their offsets must not be
    // stored, so that they are read again.
    SUBGATE_RETURN_IF_ERROR(principal_->CheckPublish(route_.subject));
    SUBGATE_RETURN_IF_ERROR(dead_letters_->Flush());
    StoreCompletedOffsets();
    if (consumer_error_.ok() && Now() >= next_commit_time_) CommitOffsets();
    SUBGATE_RETURN_IF_ERROR(consumer_error_);
    UpdateState();
    return absl::OkStatus();
  }

  void Disconnect() override {
    if (offsets_ && offsets_->has_uncommitted_offsets()) CommitOffsets();
    offsets_.reset();
    client_ = nullptr;
    publisher_.reset();
    dead_letters_.reset();
    checkpoints_.clear();
    read_offsets_.clear();
    subscribed_ = false;
    consumer_error_ = absl::OkStatus();
    join_status_ = {};
    commit_status_ = {};
    leader_status_ = {};
  }

  bool HasPendingWork() const override {
    return publisher_ && !publisher_->idle() && publisher_->retry_error().ok();
  }

  absl::Status Open() {
    const absl::StatusOr<std::shared_ptr<Principal>> principal = bridge().GetPrincipal();
    SUBGATE_RETURN_IF_ERROR(principal.status());
    principal_ = *principal;
    SUBGATE_RETURN_IF_ERROR(principal_->CheckPublish(route_.subject));
    dead_letters_.emplace(*this);
    SUBGATE_RETURN_IF_ERROR(dead_letters_->Open());
    publisher_.emplace(*this, principal_, InboundPublisher::OnTransientError::kRetry,
                       [this](std::string_view id, const absl::Status& error) {
                         // An identity's denied subjects are a deliberate filter.
                         if (!absl::IsPermissionDenied(error)) dead_letters_->Add(id, error);
                       });
    auto client = Client::Open(
        *this, {.topic = route_.topic,
                .properties = {{"group.id", route_.group},
                               {"enable.auto.commit", "false"},
                               {"enable.auto.offset.store", "false"},
                               {"enable.partition.eof", "true"},
                               // Applies if a position is out of range, as after a truncation.
                               {"auto.offset.reset", "earliest"},
                               {"session.timeout.ms", "10000"},
                               {"heartbeat.interval.ms", "1000"},
                               {"topic.metadata.refresh.interval.ms", "30000"},
                               {"fetch.max.bytes", "8388608"},
                               {"queued.max.messages.kbytes", "32768"}},
                .on_assign = [this](Client::PartitionSpan partitions) { OnAssign(partitions); },
                .on_revoke = [this](Client::PartitionSpan partitions) { OnRevoke(partitions); }});
    SUBGATE_RETURN_IF_ERROR(client.status());
    client_ = *std::move(client);
    offsets_.emplace(*this, route_, *client_);
    return absl::OkStatus();
  }

  absl::Status JoinGroup() {
    SUBGATE_RETURN_IF_ERROR(offsets_->Initialize());
    const auto error = rd_kafka_subscribe(
        client_->get(), MakePartitionList(route_.topic, {{RD_KAFKA_PARTITION_UA, 0}}).get());
    if (error != RD_KAFKA_RESP_ERR_NO_ERROR) return MakeKafkaError("cannot subscribe", error);
    subscribed_ = true;
    return absl::OkStatus();
  }

  void OnAssign(Client::PartitionSpan partitions) {
    consumer_error_.Update(offsets_->AssignPartitions(partitions));
    // A deleted topic is detected only in partitions that have a committed offset.
    next_commit_time_ = absl::InfinitePast();
  }

  // The partitions' next owner reads the records after the committed offsets again.
  void OnRevoke(Client::PartitionSpan partitions) {
    CommitOffsets();
    offsets_->RevokePartitions(partitions);
    for (const rd_kafka_topic_partition_t& entry : partitions) {
      read_offsets_.erase(entry.partition);
      for (Checkpoint& checkpoint : checkpoints_) checkpoint.offsets.erase(entry.partition);
    }
  }

  void ReadRecords() {
    // A source that is not reading must still take part in a rebalance, or it blocks the group.
    if (client_->ConsumeRebalanceHint()) PollConsumer();
    int count = 0;
    while (count < kMaxRecordsPerStep && !draining() && !publisher_->full() && PollConsumer()) {
      ++count;
    }
    if (count > 0) waker()();
    if (read_offsets_.empty()) return;
    // Merging bounds the checkpoints that skipped records create behind a blocked publish.
    if (!checkpoints_.empty() && checkpoints_.back().message_count == publisher_->added_count()) {
      read_offsets_.merge(checkpoints_.back().offsets);
      checkpoints_.pop_back();
    }
    checkpoints_.push_back({publisher_->added_count(), std::exchange(read_offsets_, {})});
  }

  // Handles one record or event. Returns false if there was none, or after an error.
  bool PollConsumer() {
    const UniqueHandle<rd_kafka_message_t, rd_kafka_message_destroy> record(
        rd_kafka_consumer_poll(client_->get(), 0));
    if (record == nullptr || !consumer_error_.ok()) return false;
    if (record->err == RD_KAFKA_RESP_ERR_NO_ERROR) {
      PublishRecord(*record);
      read_offsets_[record->partition] = record->offset + 1;
    } else if (record->err == RD_KAFKA_RESP_ERR__PARTITION_EOF) {
      // This offset is past any trailing control records and aborted transactions.
      read_offsets_[record->partition] = record->offset;
    } else {
      consumer_error_ = absl::UnavailableError(absl::StrCat(
          "cannot read ", wire::Quote(route_.topic), ": ", rd_kafka_message_errstr(record.get())));
    }
    return consumer_error_.ok();
  }

  void PublishRecord(const rd_kafka_message_t& record) {
    const absl::Status status = reader_.Read(record);
    const wire::OutgoingMessage& message = reader_.message();
    if (!status.ok()) {
      bridge().ReportFailedMessage(
          FailureReason::kUnmapped,
          absl::StrCat("the message ", wire::Quote(message.id), ": ", status.message()));
      dead_letters_->Add(message.id, status);
    } else if (has_sink_ && reader_.is_echo()) {
      ++bridge().counters().echoes;
    } else {
      publisher_->Add(message);
    }
  }

  void StoreCompletedOffsets() {
    while (!checkpoints_.empty() &&
           checkpoints_.front().message_count <= publisher_->completed_count()) {
      offsets_->StoreOffsets(checkpoints_.front().offsets);
      checkpoints_.pop_front();
    }
  }

  void CommitOffsets() {
    if (!client_->statistics().connected) return;
    absl::Status status = offsets_->CommitOffsets();
    next_commit_time_ = Now() + kCommitInterval;
    if (absl::IsAborted(status)) {
      consumer_error_.Update(status);
      return;
    }
    if (!status.ok()) {
      status =
          wire::WithPrefix(absl::StrCat("cannot commit the offsets of ", wire::Quote(route_.topic),
                                        " for the group ", wire::Quote(route_.group), ": "),
                           status);
      commit_error_log_.Write(LogLevel::kWarning, bridge().log_prefix(), " ", status.message());
    }
    commit_status_.Update(std::move(status), Now());
  }

  absl::Status CheckGroupMembership() const {
    if (client_->statistics().joined_group) return absl::OkStatus();
    return absl::UnavailableError(absl::StrCat("cannot join the group ", wire::Quote(route_.group),
                                               " ", client_->last_error()));
  }

  absl::Status CheckPartitionLeaders() const {
    for (const int32_t partition : client_->statistics().unreachable_partitions) {
      if (!offsets_->assigned_partitions().contains(partition)) continue;
      return absl::UnavailableError(absl::StrCat("the leader of partition ", partition, " of ",
                                                 wire::Quote(route_.topic), " is unreachable"));
    }
    return absl::OkStatus();
  }

  void UpdateState() {
    const absl::Time now = Now();
    join_status_.Update(CheckGroupMembership(), now);
    leader_status_.Update(CheckPartitionLeaders(), now);
    absl::Status status = client_->CheckConnectivity();
    status.Update(publisher_->retry_error());
    status.Update(leader_status_.GetIfPersistent(kFaultGracePeriod, now));
    status.Update(commit_status_.GetIfPersistent(kFaultGracePeriod, now));
    // An earlier error, such as a missing topic, is more specific than a failure to join.
    if (state() != State::kDown) status.Update(join_status_.GetIfPersistent(kJoinTimeout, now));
    if (!status.ok()) {
      SetState(State::kDown, std::string(status.message()));
    } else if (client_->statistics().connected && join_status_.ok() && leader_status_.ok()) {
      SetState(State::kUp);
    }
  }

  const Route& route_;
  const bool has_sink_;  // The bridge also produces to this topic.
  RecordReader reader_;
  std::shared_ptr<Principal> principal_;
  std::optional<DeadLetterWriter> dead_letters_;
  std::optional<InboundPublisher> publisher_;

  std::unique_ptr<Client> client_;
  bool subscribed_ = false;
  absl::Status consumer_error_;  // If it is not OK, the client must be replaced.

  std::optional<OffsetManager> offsets_;
  Offsets read_offsets_;  // The progress since the last checkpoint.
  std::deque<Checkpoint> checkpoints_;
  absl::Time next_commit_time_ = absl::InfinitePast();
  RateLimitedLog commit_error_log_;

  DebouncedStatus join_status_;
  DebouncedStatus commit_status_;
  DebouncedStatus leader_status_;
};

}  // namespace

std::unique_ptr<Worker> CreateSource(Bridge& bridge, const Route& route) {
  return std::make_unique<Source>(bridge, route);
}

}  // namespace subgate::bridges::kafka
