// What gateways and the keeper say to each other, over a Channel.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "server/backends/embedded/rows.h"
#include "server/backends/nats/store/format.h"
#include "server/broker/publish.h"
#include "wire/text.h"

namespace subgate::nats::js {

constexpr char kBeaconSubject[] = "$SG.beacon";
// Of beacons, and of the packets that show a session to be alive.
constexpr absl::Duration kBeat = absl::Milliseconds(250);
// A keeper that is silent for this long is replaced.
constexpr absl::Duration kKeeperSilence = absl::Seconds(2);

inline std::string GatewayAddress(std::string_view gateway) {
  return "$SG.gateway." + std::string(gateway);
}

// The keeper's sign of life. It has no version, so that no server ever takes the store from a
// keeper that it merely cannot understand.
struct Beacon {
  enum class Phase : uint8_t { kOpening, kOpen, kLeaving, kGone };

  uint64_t term = 0;
  std::string gateway;
  Phase phase = Phase::kOpening;

  std::string address() const { return "$SG.keeper." + gateway + "." + std::to_string(term); }
  static void Fields(auto& beacon, auto& code) { code(beacon.term, beacon.gateway, beacon.phase); }
};

// A frame is a kind, the id of a call or of a consumer, a status and a body. If a call takes a
// DurableRef that has a required owner, the owner is the last value of its body.
enum class Kind : uint8_t {
  // Calls          Body                              The reply's body
  kPublish,      // PublishCall                       outcomes; with a wait_for, then confirmations
  kAck,          // AckCall                           failures
  kCreate,       // config                            info
  kUpdate,       // config before, config after       info, or none if it was not as before
  kGet,          // name                              info
  kList,         // after, limit                      infos
  kSeek,         // name, time                        info
  kDelete,       // name
  kPeek,         // name, after                       message or none
  kListDead,     // name, after, limit                dead letters
  kRequeueDead,  // name, sequences                   count
  kPurgeDead,    // name, sequences                   count
  // To the keeper, with no reply
  kStopWaiting,
  kAttach,  // AttachCall
  kPull,    // max_bytes
  kDismiss,
  kDetach,
  // From the keeper
  kReply,
  kAsk,       // config, owned: attach again if the consumer may
  kAttached,  // ack_wait
  kRecords,   // records, not packed
  kEnded,
  kGoodbye,  // The calls that have had no reply were not carried out.
};

struct Frame {
  Kind kind = Kind::kReply;
  uint64_t id = 0;
  absl::Status status = {};
  std::string_view body = {};
};

inline absl::Status UnreadableReply() {
  return Unavailable("the gateway that keeps the durables runs another version; upgrade all");
}

template <typename Result>
absl::StatusOr<Result> ReplyOf(const absl::Status& status, std::string_view body) {
  SUBGATE_RETURN_IF_ERROR(status);
  Result result{};
  if (!Unpack(body, result)) return UnreadableReply();
  return result;
}

struct PublishCall {
  Requirement require = Requirement::kNone;
  std::optional<WaitFor> wait_for;
  std::vector<uint32_t> indexes_without_receiver;
  std::string_view records;

  static void Fields(auto& call, auto& code) {
    code(call.require, call.wait_for, call.indexes_without_receiver, call.records);
  }
};

struct AckCall {
  std::optional<std::string_view> owner;
  bool awaited = false;
  std::vector<AckChange> changes;

  static void Fields(auto& call, auto& code) { code(call.owner, call.awaited, call.changes); }
};

struct AttachCall {
  std::string durable;
  std::vector<std::string> patterns;
  int max_in_flight = 0;
  std::string peer;
  std::string owner;
  bool dismissed = false;
  // If set, only to the durable that is `approved`, and creating it only if the owner has
  // `max_owned` at most.
  bool guarded = false;
  std::optional<DurableConfig> approved;
  std::optional<size_t> max_owned;

  static void Fields(auto& call, auto& code) {
    code(call.durable, call.patterns, call.max_in_flight, call.peer, call.owner, call.dismissed,
         call.guarded, call.approved, call.max_owned);
  }
};

}  // namespace subgate::nats::js

namespace subgate::embedded {

template <>
struct Coding<absl::Status> {
  static void Fields(const absl::Status& status, Encoder& code) {
    code(status.code());
    if (!status.ok()) code(wire::ToStd(status.message()), wire::ReasonOf(status));
  }
  static void Fields(absl::Status& status, Decoder& code) {
    absl::StatusCode number = absl::StatusCode::kOk;
    std::string_view message;
    std::string_view reason;
    code(number);
    if (number != absl::StatusCode::kOk) code(message, reason);
    status = wire::WithReason({number, wire::ToAbsl(message)}, reason);
  }
};

template <>
struct Coding<MessageOutcome> {
  static void Fields(auto& outcome, auto& code) {
    code(outcome.receivers, outcome.stored, outcome.duplicate);
  }
};

template <>
struct Coding<WaitFor> {
  static void Fields(auto& wait, auto& code) { code(wait.durables, wait.timeout); }
};

template <>
struct Coding<Confirmation> {
  static void Fields(auto& one, auto& code) {
    code(one.message_index, one.durable, one.outcome, one.elapsed, one.reason);
  }
};

template <>
struct Coding<AckChange> {
  static void Fields(auto& change, auto& code) {
    code(change.ack_id, change.action, change.delay, change.reason);
    if (change.action == AckChange::Action::kReject) code(change.released_attempt_count);
  }
};

template <>
struct Coding<AckFailure> {
  static void Fields(auto& failure, auto& code) { code(failure.ack_id, failure.error); }
};

template <>
struct Coding<DurableInfo> {
  static void Fields(auto& info, auto& code) {
    code(info.config, info.backlog_count, info.backlog_bytes, info.in_flight_count, info.oldest_age,
         info.dead_letter_count, info.consumer_count);
  }
};

template <>
struct Coding<DeadLetter> {
  static void Fields(auto& letter, auto& code) {
    code(letter.message, letter.sequence, letter.reason, letter.dead_time);
  }
};

}  // namespace subgate::embedded
