// The thread pool that dispatches completions, and thus runs handlers, for all clients in the
// process.
//
// The thread that polls an event also handles it, so a message reaches its handler without a thread
// switch. A monitor thread adds a worker when a handler blocks or the active workers are saturated.
// A worker that finds another one polling parks.
#pragma once

#include <memory>

#include "client/cpp/src/event_queue.h"

namespace subgate::client {

// An object whose writes can be deferred to the end of the current event.
class DeferredWriter {
 public:
  virtual ~DeferredWriter() = default;
  virtual void FlushDeferred() = 0;
};

// Returns the queue that the pool polls. The first call starts the threads.
grpc::CompletionQueue& GetSharedQueue();

bool IsLoopThread();

// Flushes `writer` after the current event, so that everything its handlers send is coalesced into
// one write. A slow handler delays the flush by at most one monitor interval.
void DeferFlush(std::shared_ptr<DeferredWriter> writer);
void FlushDeferredWriters();

// Must be called before blocking on anything that requires an event to be dispatched. It acquires
// no stream's mutex.
void PrepareToBlock();

}  // namespace subgate::client
