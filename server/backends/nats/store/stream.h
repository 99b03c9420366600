// The calls of JetStream's API that the store needs, on one stream. It uses no consumers: they
// would be Raft groups of their own, and reading by sequence needs none.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "server/backends/nats/connection.h"

namespace subgate::nats::js {

struct Record {
  uint64_t sequence = 0;
  std::string data;
};

// Thread-safe. Each call is one attempt, and those without a callback block. An append that failed
// with NATS_UNAVAILABLE may still happen. Subjects and filters leave out the stream's prefix.
class Stream {
 public:
  struct Spec {
    const char* name;
    const char* prefix;
    // A record replaces the earlier one of its subject, and can have a lifetime.
    bool keyed;
  };
  struct Append {
    std::string_view subject;
    std::string_view data;
    // ABORTED unless that is the sequence of the last record: of the stream, or of the subject.
    std::optional<uint64_t> after = {};
    std::optional<uint64_t> replaces = {};
    absl::Duration lifetime = {};  // In whole seconds. Zero is for ever.
  };
  using Appended = std::function<void(absl::StatusOr<uint64_t> sequence)>;
  struct Page {
    std::vector<Record> records;
    bool more = false;
  };

  Stream(Connection& connection, Spec spec);

  const char* name() const { return spec_.name; }
  // The most that one record can hold.
  size_t max_data_bytes() const;

  // Creates it if need be, checks its settings and its format, and gives it three replicas if it
  // has fewer and can have them. Returns the limit of its size. FAILED_PRECONDITION will not pass
  // by itself.
  absl::StatusOr<uint64_t> Ensure();

  // RESOURCE_EXHAUSTED if JetStream has no room. `through` is another connection to use.
  void Write(const Append& append, absl::Duration timeout, Appended done,
             Connection* through = nullptr);
  absl::StatusOr<uint64_t> Write(const Append& append, absl::Duration timeout);

  // These two ask the stream's leader.
  absl::StatusOr<std::optional<Record>> Last();
  absl::StatusOr<std::optional<Record>> At(uint64_t sequence);

  // The next records from sequence `from` on, as any replica has them: it may be behind. It gives
  // up once nothing has come for `patience`.
  absl::StatusOr<Page> Read(std::string_view filter, uint64_t from, absl::Duration patience);

  // Removes the records before sequence `before`, or all if that is 0.
  void Purge(std::string_view filter, uint64_t before, std::function<void(bool purged)> done);

 private:
  class Reads;

  std::string Subject(std::string_view suffix) const;

  Connection& connection_;
  const Spec spec_;
  const std::shared_ptr<Reads> reads_;
  const ScopedHandle subscription_;
};

// How long to wait for the answer to read number `attempt`, from 0. Reads go to a replica at
// random, so an early retry gets past one that hangs.
inline absl::Duration ReadPatience(int attempt) {
  return absl::Milliseconds(100 << std::min(attempt, 4));
}

}  // namespace subgate::nats::js
