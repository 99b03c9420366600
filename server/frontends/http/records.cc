#include "server/frontends/http/records.h"

#include "server/frontends/http/crypto.h"
#include "server/frontends/http/record_codec.h"

namespace subgate::websub {
namespace {

// The field names are stored, and must never change.
template <typename Record, typename Visitor>
void VisitCallbackFields(Record& record, Visitor&& visit) {
  visit("url", record.url);
  visit("pattern", record.pattern);
  visit("topic", record.topic);
  visit("secret", record.secret);
  visit("owner", record.owner);
  visit("expiry", record.expiry);
  visit("header", record.headers);
  visit("concurrency", record.concurrency);
  visit("request_time", record.request_time);
  visit("previous_secret", record.previous_secret);
  visit("previous_secret_expiry", record.previous_secret_expiry);
}

template <typename Record, typename Visitor>
void VisitPingFields(Record& record, Visitor&& visit) {
  visit("url", record.url);
  visit("subject", record.subject);
  visit("owner", record.owner);
  visit("nonce", record.nonce);
}

}  // namespace

CallbackRecord CallbackRecord::Decode(std::string_view encoded) {
  CallbackRecord record;
  VisitCallbackFields(record, RecordReader{http::Form::Parse(encoded)});
  return record;
}

std::string CallbackRecord::Encode() const {
  RecordWriter writer;
  VisitCallbackFields(*this, writer);
  return writer.form.Encode();
}

// It uses `pattern` instead of `topic`, so equivalent topics identify the same subscription.
std::string CallbackRecord::ComputeId() const {
  return (is_webhook() ? "webhook-" : "websub-") + ComputeFingerprint({pattern, url});
}

PingRecord PingRecord::Decode(std::string_view encoded) {
  PingRecord record;
  VisitPingFields(record, RecordReader{http::Form::Parse(encoded)});
  return record;
}

std::string PingRecord::Encode() const {
  RecordWriter writer;
  VisitPingFields(*this, writer);
  return writer.form.Encode();
}

std::string PingRecord::ComputeId() const { return ComputeFingerprint({url}); }

}  // namespace subgate::websub
