#include "server/frontends/http/content_history.h"

#include <algorithm>
#include <utility>

#include "server/frontends/http/crypto.h"
#include "server/frontends/http/record_codec.h"

namespace subgate::websub {
namespace {

constexpr size_t kMaxPushedFingerprintCount = 8;

}  // namespace

// The stored names must never change.
template <typename History, typename Visitor>
void ContentHistory::VisitFields(History& history, Visitor&& visit) {
  visit("instance_id", history.instance_id_);
  visit("change_id", history.change_id_);
  visit("published", history.published_fingerprint_);
  visit("message_id", history.published_message_id_);
  visit("polled", history.polled_fingerprint_);
  visit("pushed", history.pushed_fingerprints_);
}

ContentHistory ContentHistory::Decode(std::string_view encoded, const FollowRecord& follow) {
  ContentHistory stored;
  VisitFields(stored, RecordReader{http::Form::Parse(encoded)});
  if (!encoded.empty() && stored.instance_id_ == follow.instance_id) return stored;
  ContentHistory initial;
  initial.instance_id_ = follow.instance_id;
  initial.change_id_ = ComputeFingerprint({follow.ComputeId(), follow.instance_id});
  initial.published_fingerprint_ = follow.initial_fingerprint;
  initial.polled_fingerprint_ = follow.initial_fingerprint;
  return initial;
}

std::string ContentHistory::Encode() const {
  RecordWriter writer;
  VisitFields(*this, writer);
  return writer.form.Encode();
}

ContentVerdict ContentHistory::AddPolled(const std::string& fingerprint,
                                         const std::string& message_id, bool validators_changed) {
  const std::vector<std::string> pushed = std::exchange(pushed_fingerprints_, {});
  if (fingerprint == published_fingerprint_) {
    polled_fingerprint_ = fingerprint;
    return ContentVerdict::kUnchanged;
  }
  // The same body with new validators after a push is a revert that the hub did not report.
  if (fingerprint == polled_fingerprint_ && !validators_changed) return ContentVerdict::kUnchanged;
  if (std::ranges::contains(pushed, fingerprint)) return ContentVerdict::kPossiblyStale;
  polled_fingerprint_ = fingerprint;
  RecordChange(fingerprint, message_id);
  return ContentVerdict::kChanged;
}

ContentVerdict ContentHistory::AddPushed(const std::string& fingerprint,
                                         const std::string& message_id) {
  if (fingerprint == published_fingerprint_) {
    const bool has_both_ids = !message_id.empty() && !published_message_id_.empty();
    // A topic with no content to poll is a stream of events, and equal events are still distinct.
    const bool is_repeat =
        has_both_ids ? message_id == published_message_id_ : !polled_fingerprint_.empty();
    if (is_repeat) return ContentVerdict::kUnchanged;
  }
  if (pushed_fingerprints_.size() >= kMaxPushedFingerprintCount) {
    pushed_fingerprints_.erase(pushed_fingerprints_.begin());
  }
  pushed_fingerprints_.push_back(fingerprint);
  RecordChange(fingerprint, message_id);
  return ContentVerdict::kChanged;
}

void ContentHistory::RecordChange(const std::string& fingerprint, const std::string& message_id) {
  change_id_ = ComputeFingerprint({change_id_, fingerprint});
  published_fingerprint_ = fingerprint;
  published_message_id_ = message_id;
}

}  // namespace subgate::websub
