// Encodes stored messages with the fields that only the gateway sets.
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/time/time.h"
#include "server/broker/batch.h"
#include "server/durable/ack_id.h"
#include "server/durable/records.h"
#include "server/util/bytes.h"

namespace subgate::durable {

// One delivery. Its messages are selected under the engine lock, and encoded after it is released.
class DeliveryBuilder {
 public:
  bool empty() const { return messages_.empty(); }
  size_t size() const { return messages_.size(); }
  // The first message always fits.
  bool HasSpaceFor(size_t message_size, size_t max_bytes) const {
    return empty() || max_encoded_bytes_ + message_size + kMaxOverheadBytes <= max_bytes;
  }

  void StartBlock(std::shared_ptr<const MessageBlock> block, absl::Time publish_time) {
    runs_.push_back({std::move(block), publish_time});
  }
  // Adds a message of the block that was started last.
  void AddMessage(const AckId& id, uint32_t attempt) {
    messages_.push_back({id, attempt});
    ++runs_.back().message_count;
    max_encoded_bytes_ += runs_.back().block->message(id.index).size() + kMaxOverheadBytes;
  }

  Bytes Encode(MemoryBudget& budget) const;

 private:
  // The maximum size of a record's prefix and the gateway's fields.
  static constexpr size_t kMaxOverheadBytes = 72;

  // Consecutive messages from one block.
  struct Run {
    std::shared_ptr<const MessageBlock> block;
    absl::Time publish_time;
    size_t message_count = 0;
  };
  struct Message {
    AckId id;
    uint32_t attempt;
  };

  std::vector<Run> runs_;
  std::vector<Message> messages_;
  size_t max_encoded_bytes_ = 0;
};

// Returns the encoded `message` with all of the gateway's fields except an ack id.
std::string AppendGatewayFields(std::string_view message, uint64_t sequence, uint32_t attempt,
                                absl::Time publish_time);

// Returns the event that announces `dead_letter`, whose encoded Message is `message`. The batch is
// empty if that is itself an event, which prevents an infinite loop.
Batch MakeDeadLetterEvent(std::string_view durable_name, std::string_view message,
                          const PendingDeadLetter& dead_letter, MemoryBudget& budget);

}  // namespace subgate::durable
