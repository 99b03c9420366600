// The messages of one PublishStream write, with their completion callbacks.
#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "client/cpp/src/buffers.h"
#include "client/cpp/src/connection.h"
#include "subgate/types.h"

namespace subgate::client {

struct PublishBatch {
  struct Callback {
    int index;
    PublishCallback done;
  };

  // Partitions the messages into two batches, preserving their order.
  std::pair<PublishBatch, PublishBatch> Split(
      const std::function<bool(int index, const Message&)>& is_in_second_part) &&;

  // Returns whether, given the error in `status`, a subset of the messages might succeed.
  bool MayContainValidMessages() const;

  // Returns whether the error in `status` is transient and a resend cannot publish a message twice.
  bool IsRetriable() const;

  void RunCallbacks(const Connection& connection) const;

  grpc::Slice records;
  int message_count = 0;
  // Increases with each batch. The parts of a split batch share it.
  int64_t tag = 0;
  Require require = Require::kNothing;
  bool mixed_subjects = false;
  // The batch is likely to be rejected, so no later batch is sent until its result arrives.
  bool is_barrier = false;
  std::vector<Callback> callbacks;  // Sorted by index.

  absl::Status status;
  std::vector<int> duplicate_indexes;  // Sorted.
};

// Generates unique message ids from a random prefix and a counter.
class IdGenerator {
 public:
  IdGenerator();
  // The result is valid until the next call.
  std::string_view Next();

 private:
  std::string id_;
  uint64_t id_count_ = 0;
};

}  // namespace subgate::client
