#include "server/broker/proto_conversion.h"

namespace subgate {
namespace {

void Describe(const DurableConfig& config, v1::DurableConfig& out) {
  out.set_name(config.name);
  out.mutable_subjects()->Add(config.patterns.begin(), config.patterns.end());
  SetTime(config.ack_wait, out.mutable_ack_wait());
  out.set_max_attempts(config.max_attempts);
  SetTime(config.min_backoff, out.mutable_min_backoff());
  SetTime(config.max_backoff, out.mutable_max_backoff());
  out.set_max_backlog_bytes(config.max_backlog_bytes);
  out.set_when_full(config.drop_oldest || config.callback ? v1::WHEN_FULL_DROP_OLDEST
                                                          : v1::WHEN_FULL_REFUSE);
  SetTime(config.retention, out.mutable_retention());
  out.set_ordered(config.ordered);
  out.set_owner(config.owner);
}

}  // namespace

void Describe(const DurableInfo& info, v1::Durable& out) {
  Describe(info.config, *out.mutable_config());
  out.set_backlog_count(info.backlog_count);
  out.set_backlog_bytes(info.backlog_bytes);
  out.set_in_flight_count(info.in_flight_count);
  if (info.oldest_age) SetTime(*info.oldest_age, out.mutable_oldest_age());
  out.set_dead_letter_count(info.dead_letter_count);
  out.set_consumer_count(info.consumer_count);
  out.set_callback(info.config.callback);
}

}  // namespace subgate
