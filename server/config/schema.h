// The description of the settings that the command line, the environment and the file share.
#pragma once

#include <cstddef>
#include <functional>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "server/config/value.h"

namespace subgate {

struct Field {
  // The key in the file, in lower_snake_case. The flag and the variable are named after it.
  std::string key;
  Value value;
  // The description in --help, which omits the fields of lists.
  std::string help = {};
};
using Fields = std::vector<Field>;

// A list of mappings, which can be set only in the file.
struct List {
  std::string key;
  std::function<size_t()> size;
  // Appends an entry with default values. This invalidates the Fields of the other entries.
  std::function<void()> append;
  std::function<Fields(size_t index)> fields;
  // Validates the last entry as a whole, and against the earlier ones.
  std::function<absl::Status()> check_last;
  // The lists within an entry.
  std::function<std::vector<List>(size_t index)> lists = [](size_t) { return std::vector<List>(); };
};

struct Schema {
  Fields fields;
  std::vector<List> lists;
};

// `check_last` receives the entries that have been read so far.
template <typename Entry>
List BindList(const std::string& key, std::vector<Entry>& entries, Fields (*fields)(Entry&),
              absl::Status (*check_last)(const std::vector<Entry>&)) {
  return {.key = key,
          .size = [&entries] { return entries.size(); },
          .append = [&entries] { entries.emplace_back(); },
          .fields = [&entries, fields](size_t index) { return fields(entries[index]); },
          .check_last = [&entries, check_last] { return check_last(entries); }};
}

}  // namespace subgate
