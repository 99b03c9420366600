// A key-value bucket in JetStream, of which each gateway has a copy in memory.
//
// It is a stream that keeps one record for each key: version, writer, key, value. A record without
// a value deletes its key, and soon expires. A gateway reads the stream in order, so once it has
// read up to a write of its own, it knows of all earlier ones.
#pragma once

#include <cstdint>
#include <functional>
#include <list>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "server/backends/nats/store/stream.h"
#include "server/backends/nats/store/threads.h"

namespace subgate::nats::js {

// Thread-safe. Calls that return a status wait for the network.
class Bucket {
 public:
  struct Entry {
    std::string value;
    uint64_t revision = 0;
    // When this gateway first read it, which is after it was written.
    absl::Time seen;
    absl::Duration lifetime;
  };
  struct Change {
    std::string key;
    std::optional<std::string> value;  // Without one, it deletes the key.
    // ABORTED unless the key has this revision, or with 0, has no record.
    std::optional<uint64_t> replaces = {};
    absl::Duration lifetime = {};
    // Other gateways need not hear of it at once.
    bool quiet = false;
  };
  struct Event {
    std::string_view key;  // Empty if changes may have been missed.
    const std::string* value = nullptr;
    bool own = false;
  };
  using Observer = std::function<void(const Event&)>;

  // `hint` is told of a revision that some gateway has just written.
  Bucket(Connection& connection, Clock& clock, std::string gateway,
         std::function<void(uint64_t revision)> hint);

  Stream& stream() { return stream_; }
  const std::string& gateway() const { return gateway_; }

  // Calls that are under way give up, and later ones make one attempt.
  void Hurry() { hurry_.Stop(); }

  // One attempt. It returns the revision, and does not change the copy.
  void Write(const Change& change, Stream::Appended done);
  absl::StatusOr<uint64_t> Write(const Change& change);
  // Repeats `attempt` while JetStream is unavailable, for about as long as an election takes.
  absl::Status Persist(const std::function<absl::Status()>& attempt);

  // Brings the copy up to `revision` at least.
  absl::Status CatchUp(uint64_t revision);
  // Reads what is new, with no promise that this is all.
  absl::Status Poll();
  // Brings the copy up to all that was written before the call.
  absl::Status Sync();
  // Reads all again, since records that delete a key may have expired unread.
  absl::Status Reload(uint64_t revision);

  // All up to this revision is in the copy, and the observers have been told.
  uint64_t cursor();
  std::optional<Entry> Find(std::string_view key);
  std::vector<std::pair<std::string, Entry>> List(std::string_view prefix);
  // As MetadataStore::Watch(). The observer must not read from the network.
  std::shared_ptr<void> Observe(std::string prefix, Observer observer);

 private:
  struct Slot {
    Entry entry;
    bool doubted = false;  // A reload has yet to find it.
  };

  absl::Status ReadPage(int attempt) ABSL_EXCLUSIVE_LOCKS_REQUIRED(reading_);
  void Apply(const Record& record);
  void Sweep(bool doubted);
  void Notify(const Event& event);

  Connection& connection_;
  Clock& clock_;
  const std::string gateway_;
  Stream stream_;
  const ScopedHandle hints_;
  Bell hurry_;

  // In the order in which they are taken.
  Mutex reading_;
  Mutex observers_mutex_;
  Mutex mutex_;
  uint64_t cursor_ ABSL_GUARDED_BY(reading_) = 0;
  bool more_ ABSL_GUARDED_BY(reading_) = false;  // A replica has records past the cursor.
  uint64_t reload_until_ ABSL_GUARDED_BY(reading_) = 0;
  absl::Time next_sweep_ ABSL_GUARDED_BY(reading_);
  std::list<std::pair<std::string, Observer>> observers_ ABSL_GUARDED_BY(observers_mutex_);
  std::map<std::string, Slot, std::less<>> slots_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace subgate::nats::js
