// The keeper's side of the admin calls. Each is passed to the engine, but new patterns are
// announced first.
#include <tuple>

#include "server/backends/nats/store/session.h"
#include "server/durable/config.h"

namespace subgate::nats::js {
namespace {

void SendResult(const Reply& reply, const absl::Status& status) { reply(status, {}); }

template <typename Value>
void SendResult(const Reply& reply, const absl::StatusOr<Value>& result) {
  reply(result.status(), result.ok() ? Pack(*result) : "");
}

// Runs `serve` on the pool, with the body of `frame` as its arguments.
template <typename... Arguments>
void WithArguments(const Desk& desk, const Frame& frame, const auto& serve) {
  std::tuple<Arguments...> arguments;
  if (!std::apply([&](auto&... each) { return Unpack(frame.body, each...); }, arguments)) return;
  desk.pool.Post([serve, arguments] { std::apply(serve, arguments); });
}

// Like WithArguments(), for a body of a durable's name, `Arguments` and optionally the required
// owner. `serve` receives a DurableRef and the arguments.
template <typename... Arguments>
void WithDurableRef(const Desk& desk, const Frame& frame, const auto& serve) {
  // At most one of the two forms matches the body.
  WithArguments<std::string, Arguments...>(desk, frame, serve);
  WithArguments<std::string, Arguments..., std::string>(
      desk, frame,
      [serve](const std::string& name, const Arguments&... arguments, const std::string& owner) {
        serve(DurableRef(name, owner), arguments...);
      });
}

// Runs `change` on the pool once `pin` is announced. No thread of the pool waits for that, since it
// can take seconds.
void AfterAnnouncing(const Desk& desk, const PatternPublisher::Pin& pin, const Reply& reply,
                     const std::function<void()>& change) {
  desk.pattern_publisher.Announce(pin, [&desk, pin, reply, change](const absl::Status& status) {
    if (!status.ok()) return reply(status, {});
    desk.pool.Post([pin, change] { change(); });
  });
}

void CreateDurable(const Desk& desk, const DurableConfig& config, const Reply& reply) {
  Durables& durables = desk.engine.durables();
  const auto create = [&durables, config, reply] { SendResult(reply, durables.Create(config)); };
  const PatternPublisher::Pin pin = desk.pattern_publisher.Hold(config.patterns);
  // If it exists, this only compares the settings.
  const absl::StatusOr<DurableInfo> existing = durables.Get(config.name);
  if (!existing.ok()) return AfterAnnouncing(desk, pin, reply, create);
  const absl::Status same = durable::CheckSameConfig(existing->config, config);
  same.ok() ? create() : reply(same, {});
}

void UpdateDurable(const Desk& desk, const DurableConfig& before, const DurableConfig& after,
                   const Reply& reply) {
  const auto update = [&desk, before, after, reply] {
    bool current = false;
    const absl::StatusOr<DurableInfo> info =
        desk.engine.durables().Update(before.name, [&](DurableConfig& config) {
          current = config == before;
          if (current) config = after;
        });
    reply(info.status(), Pack(info.ok() && current ? std::optional(*info) : std::nullopt));
  };
  if (before.patterns == after.patterns) return update();
  AfterAnnouncing(desk, desk.pattern_publisher.Hold(after.patterns), reply, update);
}

// The encoding has no infinite times, and stops at those that fit.
absl::Time SeekTarget(absl::Time time) {
  const int64_t nanos = absl::ToUnixNanos(time);
  if (nanos == INT64_MAX) return absl::InfiniteFuture();
  return nanos == INT64_MIN ? absl::InfinitePast() : time;
}

}  // namespace

void ServeAdmin(const Desk& desk, const Frame& frame, const Reply& reply) {
  using Name = std::string;
  using Sequences = std::vector<int64_t>;
  Durables& durables = desk.engine.durables();
  // Makes a server of a member of Durables.
  const auto calling = [&](auto member) {
    return [&durables, reply, member](const auto&... arguments) {
      SendResult(reply, (durables.*member)(arguments...));
    };
  };
  switch (frame.kind) {
    case Kind::kCreate:
      return WithArguments<DurableConfig>(
          desk, frame, [&desk, reply](const auto& config) { CreateDurable(desk, config, reply); });
    case Kind::kUpdate:
      return WithArguments<DurableConfig, DurableConfig>(
          desk, frame, [&desk, reply](const auto& before, const auto& after) {
            UpdateDurable(desk, before, after, reply);
          });
    case Kind::kGet:
      return WithDurableRef<>(desk, frame, calling(&Durables::Get));
    case Kind::kList:
      return WithArguments<Name, size_t>(desk, frame, calling(&Durables::List));
    case Kind::kSeek:
      return WithDurableRef<absl::Time>(
          desk, frame, [seek = calling(&Durables::Seek)](DurableRef durable, absl::Time target) {
            seek(durable, SeekTarget(target));
          });
    case Kind::kDelete:
      return WithDurableRef<>(desk, frame,
                              [&desk, erase = calling(&Durables::Delete)](DurableRef durable) {
                                erase(durable);
                                desk.pattern_publisher.Review();
                              });
    case Kind::kPeek:
      return WithArguments<Name, int64_t>(desk, frame, calling(&Durables::Peek));
    case Kind::kListDead:
      return WithDurableRef<int64_t, size_t>(desk, frame, calling(&Durables::ListDeadLetters));
    case Kind::kRequeueDead:
      return WithDurableRef<Sequences>(desk, frame, calling(&Durables::RequeueDeadLetters));
    case Kind::kPurgeDead:
      return WithDurableRef<Sequences>(desk, frame, calling(&Durables::PurgeDeadLetters));
    default:
      return;
  }
}

}  // namespace subgate::nats::js
