#include "server/backends/nats/store/remote_durables.h"

#include "server/backends/nats/store/forwarder.h"
#include "server/durable/config.h"

namespace subgate::nats::js {
namespace {

class RemoteDurables final : public Durables {
 public:
  RemoteDurables(Uplink& uplink, const Connection& connection, const Limits& limits)
      : uplink_(uplink), connection_(connection), limits_(limits) {}

  void Ack(std::span<const AckChange> changes, AckDone done,
           std::optional<std::string_view> owner) override {
    absl::Status status = CheckWaitingRoom(uplink_);
    // One that nobody waits for may as well wait for NATS to come back.
    if (done) status.Update(connection_.CheckReady());
    if (!status.ok()) return done ? done(status) : void();
    uplink_.Submit(
        {.kind = Kind::kAck,
         .body = Pack(AckCall{owner, done != nullptr, {changes.begin(), changes.end()}}),
         .repeatable = true,
         .on_reply = [done = std::move(done)](const absl::Status& sent, std::string_view body) {
           if (done) done(ReplyOf<std::vector<AckFailure>>(sent, body));
           return false;
         }});
  }

  absl::StatusOr<DurableInfo> Create(const DurableConfig& config) override {
    SUBGATE_RETURN_IF_ERROR(durable::CheckConfig(config, limits_));
    return Ask<DurableInfo>(Kind::kCreate, kRepeatable, config);
  }

  absl::StatusOr<DurableInfo> Update(std::string_view name,
                                     const std::function<void(DurableConfig&)>& edit) override {
    // It goes round again only if another update has succeeded meanwhile.
    while (true) {
      const absl::StatusOr<DurableInfo> before = Get(name);
      SUBGATE_RETURN_IF_ERROR(before.status());
      const absl::StatusOr<DurableConfig> after =
          durable::ApplyConfigEdit(before->config, edit, limits_);
      SUBGATE_RETURN_IF_ERROR(after.status());
      const auto updated =
          Ask<std::optional<DurableInfo>>(Kind::kUpdate, kOnce, before->config, *after);
      SUBGATE_RETURN_IF_ERROR(updated.status());
      if (updated->has_value()) return **updated;
    }
  }

  absl::StatusOr<DurableInfo> Get(DurableRef durable) override {
    return AskAbout<DurableInfo>(durable, Kind::kGet, kRepeatable);
  }

  absl::StatusOr<std::vector<DurableInfo>> List(std::string_view after, size_t limit) override {
    return Ask<std::vector<DurableInfo>>(Kind::kList, kRepeatable, after, limit);
  }

  absl::StatusOr<DurableInfo> Seek(DurableRef durable, absl::Time target) override {
    return AskAbout<DurableInfo>(durable, Kind::kSeek, kOnce, target);
  }

  absl::Status Delete(DurableRef durable) override {
    return AskAbout<Nothing>(durable, Kind::kDelete, kOnce).status();
  }

  absl::StatusOr<std::optional<std::string>> Peek(std::string_view name,
                                                  int64_t after_sequence) override {
    return Ask<std::optional<std::string>>(Kind::kPeek, kRepeatable, name, after_sequence);
  }

  absl::StatusOr<std::vector<DeadLetter>> ListDeadLetters(DurableRef durable,
                                                          int64_t after_sequence,
                                                          size_t limit) override {
    return AskAbout<std::vector<DeadLetter>>(durable, Kind::kListDead, kRepeatable, after_sequence,
                                             limit);
  }

  absl::StatusOr<int64_t> RequeueDeadLetters(DurableRef durable,
                                             std::span<const int64_t> sequences) override {
    return AskAbout<int64_t>(durable, Kind::kRequeueDead, kOnce,
                             std::vector(sequences.begin(), sequences.end()));
  }

  absl::StatusOr<int64_t> PurgeDeadLetters(DurableRef durable,
                                           std::span<const int64_t> sequences) override {
    return AskAbout<int64_t>(durable, Kind::kPurgeDead, kOnce,
                             std::vector(sequences.begin(), sequences.end()));
  }

 private:
  static constexpr bool kRepeatable = true;
  static constexpr bool kOnce = false;

  struct Nothing {
    static void Fields(auto& /*nothing*/, auto& /*code*/) {}
  };

  template <typename Result>
  absl::StatusOr<Result> Ask(Kind kind, bool repeatable, const auto&... arguments) {
    SUBGATE_RETURN_IF_ERROR(connection_.CheckReady());
    return Await<absl::StatusOr<Result>>([&](const auto& done) {
      uplink_.Submit({.kind = kind,
                      .body = Pack(arguments...),
                      .repeatable = repeatable,
                      .slow = true,
                      .on_reply = [done](const absl::Status& status, std::string_view body) {
                        done(ReplyOf<Result>(status, body));
                        return false;
                      }});
    });
  }

  // Sends the durable's name, then `arguments`, then the required owner if there is one.
  template <typename Result>
  absl::StatusOr<Result> AskAbout(DurableRef durable, Kind kind, bool repeatable,
                                  const auto&... arguments) {
    if (!durable.required_owner) return Ask<Result>(kind, repeatable, durable.name, arguments...);
    return Ask<Result>(kind, repeatable, durable.name, arguments..., *durable.required_owner);
  }

  Uplink& uplink_;
  const Connection& connection_;
  const Limits& limits_;
};

}  // namespace

std::unique_ptr<Durables> NewRemoteDurables(Uplink& uplink, const Connection& connection,
                                            const Limits& limits) {
  return std::make_unique<RemoteDurables>(uplink, connection, limits);
}

}  // namespace subgate::nats::js
