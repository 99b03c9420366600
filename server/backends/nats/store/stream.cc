#include "server/backends/nats/store/stream.h"

#include <condition_variable>
#include <map>
#include <mutex>
#include <nlohmann/json.hpp>

#include "absl/strings/escaping.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "server/backends/nats/store/format.h"
#include "server/backends/nats/store/threads.h"
#include "server/util/log.h"
#include "server/util/status_macros.h"
#include "wire/text.h"

namespace subgate::nats::js {
namespace {

using Json = nlohmann::json;

constexpr absl::Duration kApiTimeout = absl::Seconds(1);
// For calls that change a stream, which may elect a leader or rewrite files.
constexpr absl::Duration kSlowApiTimeout = absl::Seconds(5);
constexpr int kReplicas = 3;
constexpr int64_t kMostStreamBytes = int64_t{64} << 30;
constexpr int64_t kLeastStreamBytes = int64_t{8} << 20;
constexpr char kFormatKey[] = "subgate.format";

// JetStream's error codes.
constexpr int kAccountResourcesExceeded = 10002;
constexpr int kNoSuitablePeers = 10005;
constexpr int kInsufficientResources = 10023;
constexpr int kNoMessageFound = 10037;
constexpr int kNotEnabledForAccount = 10039;
constexpr int kStorageResourcesExceeded = 10047;
constexpr int kStreamNotFound = 10059;
constexpr int kWrongLastSequence = 10071;
constexpr int kNotClustered = 10074;
constexpr int kStoreFailed = 10077;
constexpr int kOverAccountStreamLimit = 10122;
constexpr int kWrongLastSequenceInFlight = 10164;

// An answer of the API. What it lacks reads as zero or empty.
class ApiAnswer {
 public:
  explicit ApiAnswer(const absl::StatusOr<InboundMessage>& message) {
    if (message.ok()) json_ = Json::parse(message->data(), nullptr, /*allow_exceptions=*/false);
    if (wire::HasReason(message.status(), wire::Reason::kNoResponders) ||
        wire::HasReason(message.status(), wire::Reason::kRequestTimeout) ||
        (message.ok() && !json_.is_object())) {
      failure_ = Unavailable(
          "JetStream does not answer; check that NATS runs with JetStream, and that most nodes of "
          "its cluster are up");
    } else {
      failure_ = message.status();
    }
  }

  Json At(const char* pointer) const {
    const Json::json_pointer path(pointer);
    return json_.contains(path) ? json_[path] : Json();
  }
  int64_t Number(const char* pointer) const {
    const Json value = At(pointer);
    return value.is_number_integer() ? value.get<int64_t>() : 0;
  }
  std::string Text(const char* pointer) const {
    const Json value = At(pointer);
    return value.is_string() ? value.get<std::string>() : "";
  }

  int64_t code() const { return Number("/error/err_code"); }
  bool LacksRoom() const {
    return absl::IsResourceExhausted(status()) || code() == kOverAccountStreamLimit ||
           Text("/error/description").contains("insufficient storage");
  }
  absl::Status status() const {
    if (!failure_.ok() || !json_.contains("error")) return failure_;
    const std::string text = "JetStream says " + wire::Quote(Text("/error/description"));
    switch (code()) {
      case kWrongLastSequence:
      case kWrongLastSequenceInFlight:
        return absl::AbortedError(text);
      case kNotEnabledForAccount:
        return absl::FailedPreconditionError(text + "; enable it for the gateway's account");
      case kStoreFailed:
        if (!text.contains("exceeded")) break;
        [[fallthrough]];
      case kAccountResourcesExceeded:
      case kInsufficientResources:
      case kStorageResourcesExceeded:
        return absl::ResourceExhaustedError(text + "; give JetStream more room");
      default:
        break;
    }
    return Unavailable(text + "; check the NATS cluster");
  }

 private:
  Json json_;
  absl::Status failure_;
};

std::string ApiSubject(const char* verb, const char* stream) {
  return absl::StrCat("$JS.API.", verb, ".", stream);
}

ApiAnswer CallApi(Connection& connection, const char* verb, const char* stream, const Json& request,
                  absl::Duration timeout = kApiTimeout) {
  return ApiAnswer(connection.RequestAndWait(
      {.subject = ApiSubject(verb, stream), .data = request.dump()}, timeout));
}

absl::StatusOr<std::optional<Record>> RecordOf(const ApiAnswer& answer) {
  if (answer.code() == kNoMessageFound) return std::nullopt;
  SUBGATE_RETURN_IF_ERROR(answer.status());
  Record record{.sequence = static_cast<uint64_t>(answer.Number("/message/seq"))};
  absl::Base64Unescape(answer.Text("/message/data"), &record.data);
  return record;
}

// The settings on which the store relies. An operator may change the others.
Json VitalSettings(const Stream::Spec& spec) {
  return {{"subjects", {absl::StrCat(spec.prefix, ">")}},
          {"storage", "file"},
          {"retention", "limits"},
          {"max_age", 0},
          {"discard", "new"},
          {"max_msgs_per_subject", spec.keyed ? 1 : -1},
          {"allow_direct", true}};
}

// A JetStream that is full takes no write at all, so gateways could neither renew their leases nor
// clear a backlog. The new stream therefore gives up some of what it could have.
ApiAnswer LeaveRoom(Connection& connection, const Stream::Spec& spec, const ApiAnswer& created) {
  Json config = created.At("/config");
  const int64_t max_bytes = created.Number("/config/max_bytes") / 8 * 7;
  config["max_bytes"] = max_bytes;
  Log(LogLevel::kInfo, "created the stream ", spec.name, " with a limit of ", max_bytes >> 20,
      " MiB");
  return CallApi(connection, "STREAM.UPDATE", spec.name, config, kSlowApiTimeout);
}

ApiAnswer CreateStream(Connection& connection, const Stream::Spec& spec) {
  Json config = VitalSettings(spec);
  config["name"] = spec.name;
  config["description"] = "Kept by subgate. Do not publish to it, or purge it.";
  config["allow_msg_ttl"] = spec.keyed;
  config["metadata"] = {{kFormatKey, std::to_string(kFormatVersion)}};
  // No call tells how much room the servers have, but they refuse a limit that they cannot hold.
  int64_t max_bytes = spec.keyed ? -1 : kMostStreamBytes;
  for (int replicas = kReplicas;;) {
    config["num_replicas"] = replicas;
    config["max_bytes"] = max_bytes;
    ApiAnswer answer = CallApi(connection, "STREAM.CREATE", spec.name, config, kSlowApiTimeout);
    if (answer.status().ok()) {
      if (replicas == 2) {
        Log(LogLevel::kWarning, "the stream ", spec.name,
            " has 2 replicas until the NATS cluster has a third node");
      }
      return max_bytes < 0 ? answer : LeaveRoom(connection, spec, answer);
    }
    if (answer.LacksRoom()) {
      if (max_bytes <= kLeastStreamBytes) return answer;
      max_bytes /= 2;
    } else if (replicas == kReplicas && answer.code() == kNotClustered) {
      replicas = 1;
    } else if (replicas == kReplicas && answer.code() == kNoSuitablePeers) {
      replicas = 2;  // A cluster has that many nodes at least.
    } else {
      return answer;
    }
  }
}

absl::Status CheckStream(const ApiAnswer& info, const Stream::Spec& spec) {
  const std::string format = info.Text("/config/metadata/subgate.format");
  if (format != std::to_string(kFormatVersion)) {
    return absl::FailedPreconditionError(
        format.empty()
            ? absl::StrCat("the stream ", spec.name,
                           " was not made by subgate; delete it, or use another NATS account")
            : absl::StrCat("the stream ", spec.name, " has the format version ",
                           wire::Quote(format), ", and this server reads ", kFormatVersion,
                           "; run a newer server"));
  }
  const Json config = info.At("/config");
  const Json vital = VitalSettings(spec);
  for (const auto& [name, value] : vital.items()) {
    if (config.value(name, Json()) == value) continue;
    return absl::FailedPreconditionError(absl::StrCat("the stream ", spec.name,
                                                      " could lose messages: set its ", name,
                                                      " back to ", value.dump()));
  }
  return absl::OkStatus();
}

uint64_t NumberHeader(const InboundMessage& message, const char* name) {
  uint64_t number = 0;
  return absl::SimpleAtoi(wire::ToAbsl(message.FindHeader(name).value_or("")), &number) ? number
                                                                                        : 0;
}

}  // namespace

// Collects the answers to direct reads, which are several messages each.
class Stream::Reads {
 public:
  std::string pattern() const { return prefix_ + "*"; }

  absl::StatusOr<Page> Run(absl::Duration patience,
                           const std::function<void(const std::string& reply)>& send) {
    std::unique_lock lock(mutex_);
    const auto found = reads_.try_emplace(absl::StrCat(prefix_, ++last_id_)).first;
    Read& read = found->second;
    lock.unlock();
    send(found->first);
    lock.lock();
    size_t seen = 0;
    do {
      seen = read.page.records.size();
      ended_.wait_for(lock, absl::ToChronoNanoseconds(patience), [&] { return read.over; });
    } while (!read.over && read.page.records.size() > seen);
    Read result = std::move(reads_.extract(found).mapped());
    if (result.whole) return std::move(result.page);
    if (result.page.records.empty()) {
      return Unavailable("JetStream does not answer a read; check the NATS cluster");
    }
    result.page.more = true;
    return std::move(result.page);
  }

  void Add(const InboundMessage& message) {
    constexpr int kEndOfBatch = 204;
    constexpr int kNotFound = 404;
    const std::scoped_lock lock(mutex_);
    const auto found = reads_.find(message.subject());
    if (found == reads_.end() || found->second.over) return;
    Read& read = found->second;
    std::vector<Record>& records = read.page.records;
    // Each names the one before it, which shows whether NATS has lost one between its servers.
    const bool follows = NumberHeader(message, "Nats-Last-Sequence") ==
                         (records.empty() ? 0 : records.back().sequence);
    if (follows && message.status_code() == 0) {
      records.push_back({NumberHeader(message, "Nats-Sequence"), std::string(message.data())});
      return;
    }
    read.over = true;
    read.whole =
        follows && (message.status_code() == kEndOfBatch || message.status_code() == kNotFound);
    read.page.more = NumberHeader(message, "Nats-Num-Pending") > 0;
    ended_.notify_all();
  }

 private:
  struct Read {
    Page page;
    bool over = false;
    bool whole = false;
  };

  const std::string prefix_ = "$SG.read." + GenerateUniqueToken() + ".";
  std::mutex mutex_;  // Guards all below.
  std::condition_variable ended_;
  uint64_t last_id_ = 0;
  std::map<std::string, Read, std::less<>> reads_;
};

Stream::Stream(Connection& connection, Spec spec)
    : connection_(connection),
      spec_(spec),
      reads_(std::make_shared<Reads>()),
      subscription_(connection.Subscribe(
          reads_->pattern(), "",
          [reads = reads_](InboundMessage message) { reads->Add(message); })) {}

std::string Stream::Subject(std::string_view suffix) const {
  return spec_.prefix + std::string(suffix);
}

size_t Stream::max_data_bytes() const {
  constexpr size_t kHeaderRoom = 512;
  return std::clamp<size_t>(connection_.max_payload(), 2 * kHeaderRoom, 1 << 20) - kHeaderRoom;
}

absl::StatusOr<uint64_t> Stream::Ensure() {
  ApiAnswer info = CallApi(connection_, "STREAM.INFO", spec_.name, Json::object());
  if (info.code() == kStreamNotFound) info = CreateStream(connection_, spec_);
  SUBGATE_RETURN_IF_ERROR(info.status());
  SUBGATE_RETURN_IF_ERROR(CheckStream(info, spec_));
  if (info.Number("/config/num_replicas") < kReplicas && !info.Text("/cluster/name").empty()) {
    Json config = info.At("/config");
    config["num_replicas"] = kReplicas;
    if (CallApi(connection_, "STREAM.UPDATE", spec_.name, config).status().ok()) {
      Log(LogLevel::kInfo, "the stream ", spec_.name, " now has ", kReplicas, " replicas");
    }
  }
  const int64_t max_bytes = info.Number("/config/max_bytes");
  return max_bytes > 0 ? max_bytes : INT64_MAX;
}

void Stream::Write(const Append& append, absl::Duration timeout, Appended done,
                   Connection* through) {
  const std::string after = std::to_string(append.after.value_or(0));
  const std::string replaces = std::to_string(append.replaces.value_or(0));
  const std::string lifetime = std::to_string(absl::ToInt64Seconds(append.lifetime));
  std::vector<wire::Header> headers;
  if (append.after) headers.emplace_back("Nats-Expected-Last-Sequence", after);
  if (append.replaces) headers.emplace_back("Nats-Expected-Last-Subject-Sequence", replaces);
  if (append.lifetime > absl::ZeroDuration()) headers.emplace_back("Nats-TTL", lifetime);
  (through != nullptr ? *through : connection_)
      .Request({.subject = Subject(append.subject), .headers = headers, .data = append.data},
               timeout, [done = std::move(done)](const absl::StatusOr<InboundMessage>& message) {
                 const ApiAnswer answer(message);
                 if (!answer.status().ok()) return done(answer.status());
                 const int64_t sequence = answer.Number("/seq");
                 if (sequence > 0) return done(sequence);
                 done(Unavailable("another program than JetStream answers on subgate's subjects"));
               });
}

absl::StatusOr<uint64_t> Stream::Write(const Append& append, absl::Duration timeout) {
  return Await<absl::StatusOr<uint64_t>>([&](const auto& done) { Write(append, timeout, done); });
}

absl::StatusOr<std::optional<Record>> Stream::Last() {
  return RecordOf(
      CallApi(connection_, "STREAM.MSG.GET", spec_.name, {{"last_by_subj", Subject(">")}}));
}

absl::StatusOr<std::optional<Record>> Stream::At(uint64_t sequence) {
  return RecordOf(CallApi(connection_, "STREAM.MSG.GET", spec_.name, {{"seq", sequence}}));
}

absl::StatusOr<Stream::Page> Stream::Read(std::string_view filter, uint64_t from,
                                          absl::Duration patience) {
  SUBGATE_RETURN_IF_ERROR(connection_.CheckReady());
  const Json request = {{"seq", std::max<uint64_t>(from, 1)},
                        {"next_by_subj", Subject(filter)},
                        {"batch", 4096},
                        {"max_bytes", 2 << 20}};
  return reads_->Run(patience, [&](const std::string& reply) {
    connection_.Publish(
        {.subject = ApiSubject("DIRECT.GET", spec_.name), .reply = reply, .data = request.dump()},
        {});
  });
}

void Stream::Purge(std::string_view filter, uint64_t before, std::function<void(bool)> done) {
  const Json request = {{"filter", Subject(filter)}, {"seq", before}};
  connection_.Request({.subject = ApiSubject("STREAM.PURGE", spec_.name), .data = request.dump()},
                      kSlowApiTimeout,
                      [done = std::move(done)](const absl::StatusOr<InboundMessage>& message) {
                        done(ApiAnswer(message).status().ok());
                      });
}

}  // namespace subgate::nats::js
