// Records the Kafka records that a source cannot publish as dead letters.
#pragma once

#include <memory>
#include <string>
#include <string_view>

#include "server/frontends/bridge/worker.h"

namespace subgate::bridges::kafka {

// Publishes an event for each such record to the durable BRIDGE:dead-letters, and rejects whatever
// that durable delivers. The durable is created with the first event. An event has the record's
// position but not its content, because subscribers of $SUBGATE.> may lack permission to read that.
// Use it only on the worker's thread.
class DeadLetterWriter {
 public:
  explicit DeadLetterWriter(Worker& worker);

  // Attaches to the durable if it exists, because a crash may have left events in its backlog.
  absl::Status Open();
  // Buffers an event. `record_id` is the message id that RecordReader assigned.
  void Add(std::string_view record_id, const absl::Status& error);
  // Waits until the buffered events are stored, and rejects the delivered ones. Call it in each
  // step, before storing offsets.
  absl::Status Flush();

 private:
  absl::Status Subscribe();
  absl::Status PublishBufferedEvents();
  void RejectDeliveredEvents();

  Worker& worker_;
  Broker& broker_;
  const std::string durable_name_;
  const std::string subject_;
  std::string buffered_records_;
  PublisherState publisher_state_;
  std::unique_ptr<Subscription> subscription_;
};

}  // namespace subgate::bridges::kafka
