#include "server/frontends/kafka/offset_manager.h"

#include <algorithm>
#include <nlohmann/json.hpp>
#include <optional>
#include <span>
#include <utility>

#include "server/util/digest.h"
#include "server/util/log.h"
#include "server/util/status_macros.h"
#include "wire/text.h"

namespace subgate::bridges::kafka {
namespace {

constexpr int kRequestTimeoutMs = 3000;

Offsets MapPartitionsTo(const std::vector<int32_t>& partitions, int64_t value) {
  Offsets offsets;
  for (const int32_t partition : partitions) offsets[partition] = value;
  return offsets;
}

// Returns the offsets in `list`, which may be null. Fails with `error`, or else with the first
// partition's error.
absl::StatusOr<Offsets> ParseResponse(const std::string& request_name, rd_kafka_resp_err_t error,
                                      const rd_kafka_topic_partition_list_t* list) {
  Offsets offsets;
  for (int i = 0; list != nullptr && i < list->cnt && error == RD_KAFKA_RESP_ERR_NO_ERROR; ++i) {
    error = list->elems[i].err;
    offsets[list->elems[i].partition] = list->elems[i].offset;
  }
  if (error != RD_KAFKA_RESP_ERR_NO_ERROR) return MakeKafkaError(request_name + " failed", error);
  return offsets;
}

// Returns no partitions if the topic does not exist.
absl::StatusOr<std::vector<int32_t>> RequestPartitionIds(rd_kafka_t* consumer,
                                                         const std::string& topic_name) {
  const std::string context = "cannot get the metadata of " + wire::Quote(topic_name);
  const TopicHandle topic(rd_kafka_topic_new(consumer, topic_name.c_str(), nullptr));
  if (topic == nullptr) return MakeKafkaError(context, rd_kafka_last_error());
  const rd_kafka_metadata_t* response = nullptr;
  const auto error = rd_kafka_metadata(consumer, 0, topic.get(), &response, kRequestTimeoutMs);
  if (error != RD_KAFKA_RESP_ERR_NO_ERROR) return MakeKafkaError(context, error);
  const UniqueHandle<const rd_kafka_metadata_t, rd_kafka_metadata_destroy> metadata(response);
  if (metadata->topic_cnt != 1) return MakeKafkaError(context, RD_KAFKA_RESP_ERR__BAD_MSG);
  const rd_kafka_metadata_topic_t& info = metadata->topics[0];
  if (info.err != RD_KAFKA_RESP_ERR_NO_ERROR &&
      info.err != RD_KAFKA_RESP_ERR_UNKNOWN_TOPIC_OR_PART) {
    return MakeKafkaError(context, info.err);
  }
  std::vector<int32_t> ids;
  for (const auto& partition :
       std::span(info.partitions, static_cast<size_t>(info.partition_cnt))) {
    ids.push_back(partition.id);
  }
  return ids;
}

}  // namespace

PartitionList MakePartitionList(const std::string& topic, const Offsets& offsets) {
  PartitionList list(rd_kafka_topic_partition_list_new(static_cast<int>(offsets.size())));
  for (const auto& [partition, offset] : offsets) {
    rd_kafka_topic_partition_list_add(list.get(), topic.c_str(), partition)->offset = offset;
  }
  return list;
}

OffsetManager::OffsetManager(Worker& worker, const Route& route, Client& client)
    : worker_(worker),
      route_(route),
      client_(client),
      metadata_store_(worker.bridge().context().broker.metadata_store()),
      backup_key_(
          "bridges/started/" +
          ComputeHexDigest({worker.bridge().options().kafka, route.group, route.topic}, 16)) {}

absl::Status OffsetManager::Initialize() {
  if (route_.from_earliest) return absl::OkStatus();
  const absl::StatusOr<bool> started_before = LoadBackup();
  if (!started_before.ok() || *started_before) return started_before.status();
  SUBGATE_RETURN_IF_ERROR(FetchPartitionIds());
  absl::StatusOr<Offsets> offsets = FetchCommittedOffsets();
  SUBGATE_RETURN_IF_ERROR(offsets.status());
  if (offsets->empty() && !partition_ids_.empty()) {
    offsets = QueryOffsets(MapPartitionsTo(partition_ids_, RD_KAFKA_OFFSET_END));
    SUBGATE_RETURN_IF_ERROR(offsets.status());
    // Kafka rejects this if the group has members. AssignPartitions() then uses the backup.
    SendCommit(*offsets).IgnoreError();
  }
  return SaveBackup(*offsets, GetTimeUpperBoundMs());
}

absl::Status OffsetManager::AssignPartitions(Client::PartitionSpan partitions) {
  if (partitions.empty()) return absl::OkStatus();
  SUBGATE_RETURN_IF_ERROR(FetchPartitionIds());
  const absl::StatusOr<Offsets> committed = FetchCommittedOffsets();
  SUBGATE_RETURN_IF_ERROR(committed.status());
  std::vector<int32_t> without_offset;
  for (const rd_kafka_topic_partition_t& entry : partitions) {
    if (!committed->contains(entry.partition)) without_offset.push_back(entry.partition);
  }
  absl::StatusOr<Offsets> start_offsets = ChooseStartOffsets(without_offset);
  SUBGATE_RETURN_IF_ERROR(start_offsets.status());
  for (rd_kafka_topic_partition_t& entry : partitions) {
    assigned_partitions_.insert(entry.partition);
    if (const auto found = committed->find(entry.partition); found != committed->end()) {
      entry.offset = found->second;
      committed_[entry.partition] = entry.offset;
    } else {
      entry.offset = (*start_offsets)[entry.partition];
      uncommitted_[entry.partition] = entry.offset;
    }
  }
  return absl::OkStatus();
}

absl::StatusOr<Offsets> OffsetManager::ChooseStartOffsets(const std::vector<int32_t>& partitions) {
  if (partitions.empty()) return Offsets();
  absl::StatusOr<Offsets> offsets =
      QueryOffsets(MapPartitionsTo(partitions, RD_KAFKA_OFFSET_BEGINNING));
  if (!offsets.ok() || route_.from_earliest) return offsets;
  // Another gateway may have updated the backup.
  SUBGATE_RETURN_IF_ERROR(LoadBackup().status());
  Offsets backup_times;
  for (const int32_t partition : partitions) {
    if (backup_.contains(partition)) backup_times[partition] = backup_[partition].time_ms;
  }
  if (backup_times.empty()) return offsets;
  absl::StatusOr<Offsets> ends = QueryOffsets(MapPartitionsTo(partitions, RD_KAFKA_OFFSET_END));
  SUBGATE_RETURN_IF_ERROR(ends.status());
  const absl::StatusOr<Offsets> first_newer_offsets = QueryOffsets(backup_times);
  SUBGATE_RETURN_IF_ERROR(first_newer_offsets.status());
  for (const auto& [partition, first_newer] : *first_newer_offsets) {
    // The backup may be of a deleted topic with the same name. So it is ignored if the partition is
    // shorter than its offset, and it never skips a record that is newer than it.
    const int64_t saved = backup_[partition].offset;
    if (saved <= (*ends)[partition]) {
      (*offsets)[partition] = first_newer >= 0 ? std::min(saved, first_newer) : saved;
    }
    Log(LogLevel::kInfo, worker_.bridge().log_prefix(), " starts partition ", partition, " of ",
        wire::Quote(route_.topic), " at offset ", (*offsets)[partition],
        ": the group has no committed offset, and the last known one is ", saved);
  }
  return offsets;
}

void OffsetManager::RevokePartitions(Client::PartitionSpan partitions) {
  for (const rd_kafka_topic_partition_t& entry : partitions) {
    assigned_partitions_.erase(entry.partition);
    committed_.erase(entry.partition);
    uncommitted_.erase(entry.partition);
  }
}

void OffsetManager::StoreOffsets(const Offsets& offsets) {
  for (const auto& [partition, offset] : offsets) {
    if (assigned_partitions_.contains(partition)) uncommitted_[partition] = offset;
  }
}

absl::Status OffsetManager::CommitOffsets() {
  if (assigned_partitions_.empty()) return absl::OkStatus();
  const int64_t time_ms = GetTimeUpperBoundMs();
  absl::StatusOr<Offsets> group_offsets = FetchCommittedOffsets();
  SUBGATE_RETURN_IF_ERROR(group_offsets.status());
  for (const auto& [partition, offset] : committed_) {
    if (group_offsets->contains(partition)) continue;
    return absl::AbortedError(absl::StrCat("the topic ", wire::Quote(route_.topic),
                                           " or its committed offsets were deleted"));
  }
  for (const auto& [partition, offset] : uncommitted_) (*group_offsets)[partition] = offset;
  // A stale backup loses no records, so a failure to save it must not delay the commit.
  const auto is_saved = [&](const auto& entry) {
    return backup_.contains(entry.first) && backup_[entry.first].offset == entry.second;
  };
  if (!route_.from_earliest && !std::ranges::all_of(*group_offsets, is_saved) &&
      !worker_.stopping() && worker_.bridge().context().broker.CheckReady().ok()) {
    if (const absl::Status status = SaveBackup(*group_offsets, time_ms); !status.ok()) {
      backup_error_log_.Write(LogLevel::kWarning, worker_.bridge().log_prefix(),
                              " cannot back up the offsets of ", wire::Quote(route_.topic), ": ",
                              status.message());
    }
  }
  if (uncommitted_.empty()) return absl::OkStatus();
  SUBGATE_RETURN_IF_ERROR(SendCommit(uncommitted_));
  for (const auto& [partition, offset] : uncommitted_) committed_[partition] = offset;
  uncommitted_.clear();
  return absl::OkStatus();
}

absl::Status OffsetManager::FetchPartitionIds() {
  absl::StatusOr<std::vector<int32_t>> ids =
      client_.RunBlocking([topic = route_.topic](rd_kafka_t* consumer) {
        return RequestPartitionIds(consumer, topic);
      });
  SUBGATE_RETURN_IF_ERROR(ids.status());
  partition_ids_ = *std::move(ids);
  return absl::OkStatus();
}

absl::StatusOr<Offsets> OffsetManager::FetchCommittedOffsets() {
  if (partition_ids_.empty()) return Offsets();
  PartitionList list =
      MakePartitionList(route_.topic, MapPartitionsTo(partition_ids_, RD_KAFKA_OFFSET_INVALID));
  absl::StatusOr<Offsets> offsets =
      client_.RunBlocking([list = std::move(list)](rd_kafka_t* consumer) {
        const auto error = rd_kafka_committed(consumer, list.get(), kRequestTimeoutMs);
        return ParseResponse("OffsetFetch", error, list.get());
      });
  if (offsets.ok()) std::erase_if(*offsets, [](const auto& entry) { return entry.second < 0; });
  return offsets;
}

absl::StatusOr<Offsets> OffsetManager::QueryOffsets(const Offsets& time_ms_by_partition) {
  return client_.RunBlocking([list = MakePartitionList(route_.topic, time_ms_by_partition),
                              topic = route_.topic](rd_kafka_t* consumer) {
    const auto error = rd_kafka_offsets_for_times(consumer, list.get(), kRequestTimeoutMs);
    return ParseResponse("ListOffsets for " + wire::Quote(topic), error, list.get());
  });
}

// Uses a queue because the synchronous rd_kafka_commit() has no timeout.
absl::Status OffsetManager::SendCommit(const Offsets& offsets) {
  return client_.RunBlocking([list =
                                  MakePartitionList(route_.topic, offsets)](rd_kafka_t* consumer) {
    const QueueHandle queue(rd_kafka_queue_new(consumer));
    const auto error = rd_kafka_commit_queue(consumer, list.get(), queue.get(), nullptr, nullptr);
    if (error != RD_KAFKA_RESP_ERR_NO_ERROR) return MakeKafkaError("OffsetCommit failed", error);
    const UniqueHandle<rd_kafka_event_t, rd_kafka_event_destroy> event(
        rd_kafka_queue_poll(queue.get(), kRequestTimeoutMs));
    if (event == nullptr)
      return MakeKafkaError("OffsetCommit failed", RD_KAFKA_RESP_ERR__TIMED_OUT);
    return ParseResponse("OffsetCommit", rd_kafka_event_error(event.get()),
                         rd_kafka_event_topic_partition_list(event.get()))
        .status();
  });
}

// The stored value is a JSON array of [partition, offset, time_ms]. Release 0.1.0 stored the
// group's name, which reads as an empty backup.
absl::StatusOr<bool> OffsetManager::LoadBackup() {
  const absl::StatusOr<std::optional<std::string>> value = metadata_store_.Get(backup_key_);
  SUBGATE_RETURN_IF_ERROR(value.status());
  backup_.clear();
  if (!value->has_value()) return false;
  const auto rows = nlohmann::json::parse(**value, nullptr, /*allow_exceptions=*/false);
  if (!rows.is_array()) return true;
  for (const nlohmann::json& row : rows) {
    if (row.is_array() && row.size() == 3 &&
        std::ranges::all_of(row, &nlohmann::json::is_number_integer)) {
      backup_[row[0].get<int32_t>()] = {row[1].get<int64_t>(), row[2].get<int64_t>()};
    }
  }
  return true;
}

absl::Status OffsetManager::SaveBackup(const Offsets& offsets, int64_t time_ms) {
  Backup updated = backup_;
  for (const auto& [partition, offset] : offsets) updated[partition] = {offset, time_ms};
  nlohmann::json rows = nlohmann::json::array();
  for (const auto& [partition, entry] : updated) {
    rows.push_back({partition, entry.offset, entry.time_ms});
  }
  SUBGATE_RETURN_IF_ERROR(metadata_store_.Put(backup_key_, rows.dump()));
  backup_ = std::move(updated);
  return absl::OkStatus();
}

int64_t OffsetManager::GetTimeUpperBoundMs() const {
  return absl::ToUnixMillis(worker_.bridge().context().environment.clock.WallTime()) + 1;
}

}  // namespace subgate::bridges::kafka
