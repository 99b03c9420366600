// Files in a JetStream stream, which one gateway at a time may write.
//
//   listing      The files, written anew whenever one comes, goes or is renamed
//   ID.log       The pieces of a file that is read from start to end, such as a write-ahead log
//   ID.NUMBER    One page of a file that is read anywhere: a table
//
// Each record starts with a Stamp, from which the last record alone gives the whole state. Each is
// appended on condition that it follows the writer's previous one. So JetStream itself shuts out a
// writer as soon as another has taken over, however long the first was paused or cut off.
#pragma once

#include <atomic>
#include <condition_variable>
#include <cstdint>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "server/backends/nats/store/stream.h"
#include "server/backends/nats/store/threads.h"
#include "server/util/lru_cache.h"

namespace subgate::nats::js {

constexpr Stream::Spec kFileStream{.name = "SUBGATE_STORE", .prefix = "$SG.files.", .keyed = false};

// Thread-safe. Calls wait out an election in JetStream. After one that could not, all fail.
class Volume {
 public:
  struct File {
    std::string name;
    uint64_t id = 0;  // The sequence of the listing that first had it.
    uint64_t size = 0;
    uint32_t page_bytes = 0;  // Zero for a log.

    static void Fields(auto& file, auto& code) {
      code(file.name, file.id, file.size, file.page_bytes);
    }
  };
  // The state that the last writer left.
  struct Head {
    uint64_t sequence = 0;
    bool vacant = true;  // There was none, or it has resigned.
    std::vector<File> files;
    std::vector<uint64_t> garbage;  // Files whose records may not have been purged.
  };
  // Where a reader of a log is.
  struct Cursor {
    uint64_t sequence = 0;
    uint64_t offset = 0;
  };

  static absl::StatusOr<Head> Inspect(Stream& stream);
  // Fails if anything has been written since `head`. Pages that were read take `cache_bytes`.
  static absl::StatusOr<std::shared_ptr<Volume>> Dequeue(Stream& stream, Clock& clock, Head head,
                                                         uint64_t capacity, size_t cache_bytes);

  // Greater than that of any earlier writer.
  uint64_t term() const { return term_; }
  // Not OK once it has been taken over, or JetStream was away for too long.
  absl::Status health() const;
  // Makes all calls fail, those under way too: at once, or unless they pass within `time`.
  void Abandon(const absl::Status& cause);
  void Hurry(absl::Duration time);
  // Writes, only for health() to be up to date.
  void Touch();
  // Lets the next writer take over at once.
  absl::Status Resign();
  // Tries again to purge deleted files.
  void CollectGarbage();

  void set_capacity(uint64_t bytes) { capacity_ = bytes; }
  uint64_t FreeBytes() const;
  size_t max_piece_bytes() const;

  std::optional<File> Find(const std::string& name) const;
  std::vector<std::string> Names() const;
  // These two replace a file of that name.
  absl::StatusOr<File> Create(const std::string& name, bool paged);
  absl::Status Rename(const std::string& from, const std::string& to);
  absl::Status Delete(const std::string& name);
  // Appends a piece to a log, or writes a page, which may have been written in part before.
  absl::Status Write(const File& file, uint64_t offset, std::string_view data);

  // The next bytes of a log that has more.
  absl::StatusOr<std::string> ReadLog(const File& file, Cursor& cursor);
  absl::StatusOr<std::shared_ptr<const std::string>> ReadPage(const File& file, uint64_t number);

 private:
  struct Stamp;
  class Turn;
  struct Garbage;
  using PageKey = std::pair<uint64_t, uint64_t>;

  Volume(Stream& stream, Clock& clock, size_t cache_bytes);

  // These three need the turn.
  absl::Status Relist(std::vector<File> files, bool vacant = false);
  absl::Status Append(const std::string& subject, Stamp stamp, std::string_view data);
  absl::StatusOr<bool> Landed();

  std::vector<File> files() const;
  bool Retry(absl::Time start, const absl::Status& failure, absl::Duration pause);
  // Reads until `take` accepts a page of records.
  absl::Status Fetch(const std::string& subject, uint64_t from,
                     const std::function<bool(const std::vector<Record>&)>& take);

  Stream& stream_;
  Clock& clock_;
  const uint64_t writer_;
  const std::shared_ptr<Garbage> garbage_;
  uint64_t term_ = 0;
  std::atomic<uint64_t> capacity_ = 0;
  Bell abandoned_;

  // Only who has the turn uses these.
  uint64_t sequence_ = 0;
  uint64_t appends_ = 0;
  uint64_t listing_ = 0;
  uint64_t listings_ = 0;
  std::map<uint64_t, uint64_t> grown_;  // The sizes that the listing does not have, by file.

  mutable std::mutex mutex_;  // Guards all below.
  std::condition_variable turn_over_;
  uint64_t next_ticket_ = 0;
  uint64_t serving_ = 0;
  absl::Status health_;
  absl::Time give_up_at_ = absl::InfiniteFuture();
  std::vector<File> files_;
  LruCache<PageKey, std::shared_ptr<const std::string>> pages_;
};

}  // namespace subgate::nats::js
