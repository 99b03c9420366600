// The persistent log of message id fingerprints, from which start-up rebuilds the duplicate window.
// A record holds the fingerprints of one commit.
//
//   key   = the record's offset: the total size of all earlier fingerprints
//   value = wall time, the concatenated fingerprints as a string
#pragma once

#include <cstdint>
#include <string_view>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/time/time.h"
#include "server/backends/embedded/database.h"

namespace subgate::embedded {

// A record expires once it is older than `lifetime`, or `max_bytes` follow it. Changes are staged
// in `database`, and the caller commits them. Not thread-safe.
class DeduplicationLog {
 public:
  DeduplicationLog(Database& database, absl::Duration lifetime, int64_t max_bytes)
      : database_(database), lifetime_(lifetime), max_bytes_(max_bytes) {}
  // `end_offset` is the stored TotalsRow::deduplication_log_end.
  void Load(uint64_t end_offset) { end_offset_ = end_offset; }
  uint64_t end_offset() const { return end_offset_; }

  void Append(absl::Time time, std::string_view fingerprints);
  // Deletes the records that were appended since end_offset() returned `end_offset`.
  void TruncateTo(uint64_t end_offset);
  absl::Status TrimExpired(absl::Time now);

  // Calls `visit(time, fingerprints)` for each committed record that has not expired, oldest first.
  absl::Status ForEach(absl::Time now, absl::FunctionRef<void(absl::Time, std::string_view)> visit);

 private:
  struct Record {
    uint64_t offset;
    absl::Time time;
    std::string_view fingerprints;
  };

  bool IsExpired(const Record& record, absl::Time now) const;
  // Stops when `visit` returns false.
  absl::Status ScanRecords(absl::FunctionRef<bool(const Record&)> visit);

  Database& database_;
  const absl::Duration lifetime_;
  const uint64_t max_bytes_;
  uint64_t begin_offset_ = 0;
  uint64_t end_offset_ = 0;
};

}  // namespace subgate::embedded
