// Chooses the start offsets of a source's partitions, and commits its progress.
#pragma once

#include <cstdint>
#include <map>
#include <set>
#include <string>
#include <vector>

#include "server/frontends/kafka/client.h"

namespace subgate::bridges::kafka {

// The next offset to read, by partition.
using Offsets = std::map<int32_t, int64_t>;
using PartitionList =
    UniqueHandle<rd_kafka_topic_partition_list_t, rd_kafka_topic_partition_list_destroy>;

PartitionList MakePartitionList(const std::string& topic, const Offsets& offsets);

// A partition starts at the group's committed offset. If it has none, it starts at the beginning,
// except on a route with `start: latest`. Such a route keeps a backup of the group's offsets in the
// MetadataStore, initially the topic's end offsets. The backup applies if the offsets have expired,
// or if the group had other members and so rejected the initial commit.
//
// Kafka deletes a topic's committed offsets with the topic, whereas librdkafka may keep its fetch
// position in a recreated one. So each commit first checks that the earlier offsets still exist.
//
// Use it only on the worker's thread. Methods that return a status wait for Kafka.
class OffsetManager {
 public:
  OffsetManager(Worker& worker, const Route& route, Client& client);

  // Creates the backup on the first start of a `start: latest` route. Call it before subscribing.
  absl::Status Initialize();

  // Sets the start offset in each element of `partitions`.
  absl::Status AssignPartitions(Client::PartitionSpan partitions);
  // Discards the uncommitted offsets of `partitions`.
  void RevokePartitions(Client::PartitionSpan partitions);
  const std::set<int32_t>& assigned_partitions() const { return assigned_partitions_; }

  // Adds the `offsets` of the assigned partitions to the next commit.
  void StoreOffsets(const Offsets& offsets);
  bool has_uncommitted_offsets() const { return !uncommitted_.empty(); }
  // Returns ABORTED if the topic was deleted: the client's positions are then invalid. After any
  // other error, the call can be repeated.
  absl::Status CommitOffsets();

 private:
  struct BackupEntry {
    int64_t offset;
    // A Unix time in milliseconds by which all records before `offset` had been written.
    int64_t time_ms;
  };
  using Backup = std::map<int32_t, BackupEntry>;

  absl::Status FetchPartitionIds();
  absl::StatusOr<Offsets> FetchCommittedOffsets();
  // `time_ms` may be RD_KAFKA_OFFSET_BEGINNING or RD_KAFKA_OFFSET_END. A partition without a record
  // at or after `time_ms` gets a negative offset.
  absl::StatusOr<Offsets> QueryOffsets(const Offsets& time_ms_by_partition);
  absl::Status SendCommit(const Offsets& offsets);
  // For partitions that have no committed offset.
  absl::StatusOr<Offsets> ChooseStartOffsets(const std::vector<int32_t>& partitions);

  // Returns false if the route has never been started.
  absl::StatusOr<bool> LoadBackup();
  absl::Status SaveBackup(const Offsets& offsets, int64_t time_ms);
  int64_t GetTimeUpperBoundMs() const;

  Worker& worker_;
  const Route& route_;
  Client& client_;
  MetadataStore& metadata_store_;
  const std::string backup_key_;
  RateLimitedLog backup_error_log_;

  std::vector<int32_t> partition_ids_;  // Of the whole topic, as of the last assignment.
  std::set<int32_t> assigned_partitions_;
  Offsets committed_;  // Of the assigned partitions.
  Offsets uncommitted_;
  Backup backup_;
};

}  // namespace subgate::bridges::kafka
