// Visitors that convert a stored record's fields to and from a URL-encoded form.
#pragma once

#include <string>
#include <vector>

#include "absl/strings/numbers.h"
#include "absl/time/time.h"
#include "server/net/url.h"

namespace subgate::websub {

// Appends each visited field to `form`.
struct RecordWriter {
  void operator()(const char* name, const std::string& text) {
    form.fields.emplace_back(name, text);
  }
  void operator()(const char* name, int number) { (*this)(name, std::to_string(number)); }
  void operator()(const char* name, absl::Time time) {
    (*this)(name, absl::FormatTime(time, absl::UTCTimeZone()));
  }
  void operator()(const char* name, absl::Duration duration) {
    (*this)(name, absl::FormatDuration(duration));
  }
  void operator()(const char* name, const std::vector<std::string>& list) {
    for (const std::string& text : list) (*this)(name, text);
  }

  http::Form form;
};

// Reads each visited field from `form`. An absent number, time or duration keeps its default.
struct RecordReader {
  void operator()(const char* name, std::string& text) const { text = form[name]; }
  void operator()(const char* name, bool& flag) const { flag = form[name] == "1"; }
  void operator()(const char* name, int& number) const {
    if (int parsed = 0; absl::SimpleAtoi(form[name], &parsed)) number = parsed;
  }
  void operator()(const char* name, absl::Time& time) const {
    absl::ParseTime(absl::RFC3339_full, form[name], &time, nullptr);
  }
  void operator()(const char* name, absl::Duration& duration) const {
    absl::ParseDuration(form[name], &duration);
  }
  void operator()(const char* name, std::vector<std::string>& list) const {
    for (const auto& [key, text] : form.fields) {
      if (key == name) list.push_back(text);
    }
  }

  http::Form form;
};

}  // namespace subgate::websub
