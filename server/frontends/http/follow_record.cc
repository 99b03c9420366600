#include "server/frontends/http/follow_record.h"

#include <utility>

#include "server/frontends/http/crypto.h"
#include "server/frontends/http/record_codec.h"
#include "server/net/fetch.h"

namespace subgate::websub {
namespace {

// The stored names must never change.
template <typename Record, typename Visitor>
void VisitFollowFields(Record& record, Visitor&& visit) {
  visit("url", record.spec.url);
  visit("subject", record.spec.subject);
  visit("given_hub", record.spec.hub);
  visit("given_topic", record.spec.topic);
  visit("header", record.spec.headers);
  visit("poll", record.spec.poll);
  visit("poll_interval", record.spec.poll_interval);
  visit("declared", record.declared);
  visit("instance_id", record.instance_id);
  visit("spec_revision", record.spec_revision);
  visit("fingerprint", record.initial_fingerprint);
  visit("callback", record.callback);
  visit("secret", record.secret);
  visit("hub", record.hub);
  visit("topic", record.topic);
  visit("verifying", record.verifying);
  visit("denial", record.denial);
  visit("renewal", record.renewal);
  visit("expiry", record.expiry);
}

// Release 0.1.0 copied the URL's credentials into the topic and into a relative hub link. They
// must not be sent again. The topic without them is a new subscription, so its request is due now.
void RemoveInheritedCredentials(FollowRecord& record) {
  if (record.spec.url == http::RemoveCredentials(record.spec.url)) return;
  if (record.spec.hub.empty()) record.hub = http::RemoveCredentials(record.hub);
  std::string topic = http::RemoveCredentials(record.topic);
  if (topic == record.topic || !record.spec.topic.empty()) return;
  record.topic = std::move(topic);
  record.renewal = absl::InfinitePast();
  record.expiry = absl::InfinitePast();
}

}  // namespace

FollowRecord FollowRecord::Decode(std::string_view encoded) {
  FollowRecord record;
  VisitFollowFields(record, RecordReader{http::Form::Parse(encoded)});
  RemoveInheritedCredentials(record);
  return record;
}

std::string FollowRecord::Encode() const {
  RecordWriter writer;
  VisitFollowFields(*this, writer);
  return writer.form.Encode();
}

std::string FollowRecord::ComputeId() const {
  return "follow-" + ComputeFingerprint({spec.url, spec.subject});
}

void FollowRecord::ClearSubscription() {
  *this = {.spec = spec,
           .declared = declared,
           .instance_id = instance_id,
           .spec_revision = spec_revision,
           .initial_fingerprint = initial_fingerprint};
}

}  // namespace subgate::websub
