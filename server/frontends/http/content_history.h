// What a follow has published, and whether a polled or pushed body is an update.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "server/frontends/http/follow_record.h"

namespace subgate::websub {

enum class ContentVerdict : uint8_t {
  kChanged,    // Publish it.
  kUnchanged,  // It has been published.
  // A poll returned a body that a later push had replaced. Either the response is out of date or
  // the content was reverted; the next poll decides.
  kPossiblyStale,
};

// A hub may push the whole content or only its new entries, so polled bodies are compared both with
// the last published body and with the last polled one.
class ContentHistory {
 public:
  // Returns the follow's initial history if `encoded` is empty or belongs to a deleted follow.
  static ContentHistory Decode(std::string_view encoded, const FollowRecord& follow);
  std::string Encode() const;

  // `fingerprint` is the body's. `validators_changed` tells whether its ETag or Last-Modified
  // differs from that of the previous poll.
  ContentVerdict AddPolled(const std::string& fingerprint, const std::string& message_id,
                           bool validators_changed);
  // `message_id` is the id that the hub sent, if any.
  ContentVerdict AddPushed(const std::string& fingerprint, const std::string& message_id);

  // Identifies the last change. It depends only on the sequence of changes, so as a message id it
  // lets the broker drop a change that two gateways publish at once, or that is published again
  // because a crash preceded the write of the history.
  const std::string& change_id() const { return change_id_; }

  bool operator==(const ContentHistory&) const = default;

 private:
  template <typename History, typename Visitor>
  static void VisitFields(History& history, Visitor&& visit);

  void RecordChange(const std::string& fingerprint, const std::string& message_id);

  std::string instance_id_;  // The follow's.
  std::string change_id_;
  std::string published_fingerprint_;
  std::string published_message_id_;
  std::string polled_fingerprint_;                // Empty if no poll has returned content.
  std::vector<std::string> pushed_fingerprints_;  // The latest ones since the last poll.
};

}  // namespace subgate::websub
