// The limits that every backend enforces.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string>

#include "absl/time/time.h"

namespace subgate {

struct BackendOptions {
  // The embedded backend's data directory. It is created, private to its user, if it is missing.
  std::string data_dir = {};
  size_t subscriber_buffer_bytes = size_t{32} << 20;
  // The memory for each of: the patterns of live subscriptions, durables, and pending requests.
  size_t table_bytes = size_t{1} << 30;
  // The memory for the store's write buffers and caches. More than the default gains little.
  size_t store_memory_bytes = size_t{160} << 20;
  // A message id is remembered until it exceeds either limit.
  absl::Duration duplicate_window = absl::Minutes(2);
  size_t max_duplicate_ids = 10'000'000;
  size_t max_durables = 100'000;
  // The limit of all backlogs except those of callbacks. Above it, matching publishes are rejected.
  int64_t max_backlog_bytes = int64_t{16} << 30;
  // The limit of all callbacks' backlogs. Above it, the largest drop their oldest messages.
  int64_t max_callback_backlog_bytes = int64_t{4} << 30;
};

}  // namespace subgate
