#include "server/backends/embedded/deduplication_log.h"

#include <string>

#include "server/backends/embedded/rows.h"
#include "server/util/check.h"
#include "server/util/status_macros.h"

namespace subgate::embedded {

void DeduplicationLog::Append(absl::Time time, std::string_view fingerprints) {
  if (fingerprints.empty()) return;
  std::string value;
  Encoder encoder(value);
  encoder(time, fingerprints);
  database_.Put(ColumnFamily::kDeduplication, EncodeNumberKey(end_offset_), value);
  end_offset_ += fingerprints.size();
}

void DeduplicationLog::TruncateTo(uint64_t end_offset) {
  SUBGATE_CHECK(end_offset <= end_offset_);
  if (end_offset == end_offset_) return;
  database_.DeleteRange(ColumnFamily::kDeduplication, EncodeNumberKey(end_offset),
                        EncodeNumberKey(end_offset_));
  end_offset_ = end_offset;
}

absl::Status DeduplicationLog::TrimExpired(absl::Time now) {
  if (begin_offset_ == end_offset_) return absl::OkStatus();
  uint64_t first_live_offset = end_offset_;
  uint64_t expired_bytes = 0;
  SUBGATE_RETURN_IF_ERROR(ScanRecords([&](const Record& record) {
    if (!IsExpired(record, now)) {
      first_live_offset = record.offset;
      return false;
    }
    expired_bytes += record.fingerprints.size();
    return true;
  }));
  if (expired_bytes > 0) {
    const std::string begin_key = EncodeNumberKey(begin_offset_);
    const std::string end_key = EncodeNumberKey(first_live_offset);
    database_.DeleteRange(ColumnFamily::kDeduplication, begin_key, end_key);
    database_.RecordGarbage(ColumnFamily::kDeduplication, begin_key, end_key, expired_bytes);
  }
  begin_offset_ = first_live_offset;
  return absl::OkStatus();
}

absl::Status DeduplicationLog::ForEach(
    absl::Time now, absl::FunctionRef<void(absl::Time, std::string_view)> visit) {
  return ScanRecords([&](const Record& record) {
    if (!IsExpired(record, now)) visit(record.time, record.fingerprints);
    return true;
  });
}

bool DeduplicationLog::IsExpired(const Record& record, absl::Time now) const {
  const uint64_t following_bytes = end_offset_ - record.offset - record.fingerprints.size();
  return now - record.time >= lifetime_ || following_bytes >= max_bytes_;
}

absl::Status DeduplicationLog::ScanRecords(absl::FunctionRef<bool(const Record&)> visit) {
  absl::Status decode_status;
  const auto decode_and_visit = [&](std::string_view key, std::string_view value) {
    Record record{.offset = DecodeKeyNumber(key), .time = {}, .fingerprints = {}};
    Decoder decoder(value);
    decoder(record.time, record.fingerprints);
    if (decoder.succeeded()) return visit(record);
    decode_status = MakeBadRowError(database_, key);
    return false;
  };
  SUBGATE_RETURN_IF_ERROR(database_.Scan(ColumnFamily::kDeduplication,
                                         EncodeNumberKey(begin_offset_),
                                         EncodeNumberKey(end_offset_), decode_and_visit));
  return decode_status;
}

}  // namespace subgate::embedded
