// The interface through which the delivery state machine reaches its storage. It is all that
// server/durable knows of a backend.
//
// The state machine changes only memory and never blocks. It schedules a task when it needs I/O.
// The storage performs the task later, without the engine lock, and passes the result to the
// methods that durable.h lists under "Storage". For each durable, the storage must do one thing at
// a time and read its own writes: a row that it reads reflects every TakeChanges() before the read.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <vector>

#include "absl/status/status.h"
#include "server/durable/ack_id.h"
#include "server/durable/engine_state.h"
#include "server/durable/records.h"

namespace subgate::durable {

class Durable;
using DurablePtr = std::shared_ptr<Durable>;

enum class StorageTask : uint8_t {
  kSave,      // Store the result of TakeChanges(), then call MarkSaved().
  kPrefetch,  // Scan rows with BeginScan(), and cache the blocks of ListUpcomingBlocks().
  kTrim,      // Drop dead letters and then the oldest messages, down to `max_backlog_bytes`.
};

// Runs without the engine lock, and must not block.
using SaveCallback = std::function<void(absl::Status)>;
using AckIdsByDurable = std::map<DurablePtr, std::vector<AckId>>;

// No method blocks or runs a callback.
class DurableStorage {
 public:
  // Queues `task`. It is not scheduled again for `durable` until Durable::ClearTask().
  virtual void Schedule(StorageTask task, DurablePtr durable) SUBGATE_ENGINE_LOCKED = 0;

  // Returns null if the block is not in memory.
  virtual std::shared_ptr<const MessageBlock> FindBlock(uint64_t block) SUBGATE_ENGINE_LOCKED = 0;

  // Runs `done` once all changes made before this call are persisted, or have failed.
  virtual void RunAfterSave(SaveCallback done) SUBGATE_ENGINE_LOCKED = 0;

  // Acknowledges messages that are not in memory, and removes those that are dead letters with
  // `accepts_late_ack`. Then acts like RunAfterSave(). `done` may be empty.
  virtual void AcknowledgeUnloaded(AckIdsByDurable ack_ids,
                                   SaveCallback done) SUBGATE_ENGINE_LOCKED = 0;

  // Returns an error while nothing can be read or written.
  virtual absl::Status CheckAvailable() const SUBGATE_ENGINE_LOCKED = 0;
  // Returns an error while the storage is unavailable or has no space for new messages.
  virtual absl::Status CheckWritable() const SUBGATE_ENGINE_LOCKED = 0;

 protected:
  ~DurableStorage() = default;
};

}  // namespace subgate::durable
