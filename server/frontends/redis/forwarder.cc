#include "server/frontends/redis/forwarder.h"

#include <optional>
#include <utility>

#include "absl/strings/str_cat.h"
#include "server/broker/leader_elector.h"
#include "server/frontends/bridge/inbound_publisher.h"
#include "server/frontends/bridge/loop_detection.h"
#include "server/frontends/redis/message_id.h"
#include "server/frontends/redis/route_table.h"
#include "server/frontends/redis/session.h"
#include "server/util/log.h"
#include "server/util/status_macros.h"
#include "wire/text.h"

namespace subgate::bridges::redis {
namespace {

using wire::Quote;

constexpr size_t kDequeueBytes = 128 << 10;
constexpr int kMaxDequeuesPerStep = 8;

class Forwarder final : public Worker {
 public:
  explicit Forwarder(Bridge& bridge)
      : Worker(bridge),
        routes_(bridge),
        elector_(bridge.context().broker.metadata_store(), bridge.context().environment.clock,
                 "bridges/" + bridge.options().GetName(), [waker = waker()](bool) { waker(); }) {}

 private:
  using Role = LeaderElector::Role;

  absl::Status RunStep() override {
    UpdateRole();
    if (role_ == Role::kUnknown) return absl::OkStatus();
    const absl::Status status = role_ == Role::kLeader ? RunLeaderStep() : RunStandbyStep();
    return status.ok() || RedirectToPrimary() ? absl::OkStatus() : status;
  }

  void Disconnect() override {
    session_.reset();
    primary_address_.reset();
    if (stopping()) DetachFromBroker();
  }

  void RunBackoffStep() override {
    UpdateRole();
    if (publisher_) publisher_->Poll();
    ForwardOutbound().IgnoreError();
  }

  bool HasPendingWork() const override {
    return (publisher_ && !publisher_->idle()) ||
           (session_ && (!session_->idle() || has_more_outbound_));
  }

  void UpdateRole() {
    // A gateway that cannot reach Redis lets its lease expire, so that another can take over.
    elector_.SetEligible(state() != State::kDown && !stopping());
    if (const absl::Status status = elector_.GetLastStatus(); status != lease_status_) {
      lease_status_ = status;
      bridge().SetHealth(&elector_,
                         {status.ok() ? State::kUp : State::kDown, std::string(status.message())});
    }
    const Role role = elector_.GetRole();
    if (role == role_) return;
    role_ = role;
    if (role == Role::kFollower) was_follower_ = true;
    session_.reset();
    DetachFromBroker();
    if (state() != State::kDown) SetState(State::kConnecting);
  }

  absl::Status RunLeaderStep() {
    if (const absl::Status status = AttachToBroker(); !status.ok()) {
      DetachFromBroker();
      return status;
    }
    SUBGATE_RETURN_IF_ERROR(OpenSession(routes_.redis_subscriptions()));
    ForwardInbound();
    // The first call handles the replies that free capacity, and the second sends the new commands.
    SUBGATE_RETURN_IF_ERROR(session_->Poll());
    SUBGATE_RETURN_IF_ERROR(ForwardOutbound());
    SUBGATE_RETURN_IF_ERROR(session_->Poll());
    if (state() != State::kUp && session_->ready() && subscribed_) ReportResumption();
    return absl::OkStatus();
  }

  // Keeps a session without subscriptions, which shows whether this gateway could take over.
  absl::Status RunStandbyStep() {
    SUBGATE_RETURN_IF_ERROR(OpenSession({}));
    session_->Receive([] { return true; }, [](auto...) {});
    SUBGATE_RETURN_IF_ERROR(session_->Poll());
    if (session_->ready()) SetState(State::kStandby);
    return absl::OkStatus();
  }

  absl::Status OpenSession(const std::set<std::string>& subscriptions) {
    if (session_) return absl::OkStatus();
    const absl::StatusOr<std::string> password =
        bridge().context().read_password(bridge().options());
    SUBGATE_RETURN_IF_ERROR(password.status());
    RedisUrl url = *RedisUrl::Parse(bridge().options().redis);
    if (!bridge().options().username.empty()) url.username = bridge().options().username;
    if (!password->empty()) url.password = *password;
    if (primary_address_) {
      url.host = primary_address_->host;
      url.port = primary_address_->port;
    }
    session_.emplace(*this, url, subscriptions,
                     /*requires_primary=*/!routes_.outbound_subjects().empty());
    return absl::OkStatus();
  }

  // If the session ended because its server is a replica, makes the next step connect to the
  // primary and returns true. Outbound messages wait meanwhile.
  bool RedirectToPrimary() {
    if (!session_ || !session_->primary_address()) return false;
    // A second redirect in a row is an error, because two replicas can name each other.
    if (primary_address_ && state() > State::kStandby) return false;
    primary_address_ = session_->primary_address();
    Log(LogLevel::kInfo, bridge().log_prefix(), " found a replica and connects to its primary ",
        Quote(primary_address_->ToString()));
    session_.reset();
    if (state() != State::kDown) SetState(State::kConnecting);
    waker()();
    return true;
  }

  // Creates the publisher and the subscription if they are missing. They outlive the sessions.
  absl::Status AttachToBroker() {
    if (principal_ == nullptr) {
      absl::StatusOr<std::shared_ptr<Principal>> principal = bridge().GetPrincipal();
      SUBGATE_RETURN_IF_ERROR(principal.status());
      principal_ = *std::move(principal);
      // Redis cannot retain messages during retries, and one subject's full durable must not block
      // the other subjects.
      publisher_.emplace(*this, principal_, InboundPublisher::OnTransientError::kDrop,
                         [this](std::string_view, const absl::Status& error) {
                           if (!InboundPublisher::IsPermanentError(error)) has_inbound_gap_ = true;
                         });
    }
    for (const std::string& subject : routes_.inbound_subjects()) {
      SUBGATE_RETURN_IF_ERROR(principal_->CheckPublish(subject));
    }
    if (routes_.outbound_subjects().empty()) subscribed_ = true;
    if (routes_.outbound_subjects().empty() || subscription_ != nullptr) return absl::OkStatus();
    auto subscription = principal_->Subscribe(
        {.patterns = routes_.outbound_subjects(), .peer = "bridge " + bridge().options().GetName()},
        waker());
    SUBGATE_RETURN_IF_ERROR(subscription.status());
    subscription_ = *std::move(subscription);
    return absl::OkStatus();
  }

  void DetachFromBroker() {
    SendDequeuedRecords(/*connected=*/false);
    Unsubscribe();
    if (publisher_) {
      CountLost(static_cast<int64_t>(publisher_->added_count() - publisher_->completed_count()));
    }
    publisher_.reset();
    principal_ = nullptr;
  }

  void Unsubscribe() {
    subscription_ = nullptr;
    subscribed_ = false;
    has_more_outbound_ = false;
  }

  void CountLost(int64_t count) { bridge().counters().failed(FailureReason::kDown) += count; }

  // Sets the state to kUp, and reports the messages that were lost while no session forwarded.
  void ReportResumption() {
    ReportInboundGap();
    if (was_up_ || was_follower_) ++bridge().counters().gaps;
    if (was_follower_) {
      Log(LogLevel::kWarning, bridge().log_prefix(),
          " took over from another gateway; messages since that gateway stopped forwarding were "
          "lost in both directions");
    }
    was_up_ = true;
    was_follower_ = false;
    const int64_t lost_count = bridge().counters().failed(FailureReason::kDown);
    if (lost_count > logged_lost_count_) {
      Log(LogLevel::kWarning, bridge().log_prefix(),
          " has reconnected; messages not forwarded to Redis: ", lost_count - logged_lost_count_);
      logged_lost_count_ = lost_count;
    }
    SetState(State::kUp);
  }

  void ReportInboundGap() {
    has_inbound_gap_ = false;
    if (routes_.inbound_subjects().empty()) return;
    bridge().context().broker.ReportGap(routes_.inbound_subjects());
  }

  void ForwardInbound() {
    publisher_->Poll();
    const bool has_more = session_->Receive([this] { return !publisher_->full() && !stopping(); },
                                            [this](auto... parts) { PublishInbound(parts...); });
    const bool was_full = publisher_->full();
    publisher_->Poll();
    if (has_inbound_gap_) ReportInboundGap();
    if (has_more || (was_full && !publisher_->full())) waker()();
  }

  void PublishInbound(std::string_view subscription, std::string_view channel,
                      std::string_view payload) {
    const RouteTable::InboundChannel& inbound = routes_.ResolveChannel(channel);
    const wire::Header hops = {kHopsHeader, inbound.hop};
    for (const auto& [route, subject] : inbound.targets) {
      // Redis sends a separate copy for each subscription that matches the channel.
      if (route->channel != subscription) continue;
      if (!subject.ok()) {
        bridge().ReportFailedMessage(FailureReason::kUnmapped,
                                     absl::StrCat("a message from the channel ", Quote(channel),
                                                  ": ", subject.status().message()));
        continue;
      }
      const std::string id = ComputeMessageId(*route, channel, payload);
      publisher_->Add({.subject = *subject, .data = payload, .headers = {&hops, 1}, .id = id});
    }
  }

  // While the state is kDown, messages are dequeued and counted as lost, so that publishers are not
  // paced. While it is kConnecting, they wait in the subscription.
  absl::Status ForwardOutbound() {
    has_more_outbound_ = subscription_ != nullptr;
    for (int i = 0; has_more_outbound_ && i < kMaxDequeuesPerStep; ++i) {
      const bool connected = session_ && session_->ready();
      const bool must_wait = connected ? !session_->has_capacity() : state() != State::kDown;
      absl::Status status =
          must_wait || !dequeued_records_.empty() ? subscription_->ended() : DequeueRecords();
      if (!status.ok()) Unsubscribe();
      if (!status.ok() || must_wait) return status;
      if (dequeued_records_.empty()) continue;
      if (connected && !session_->VerifyRole()) return absl::OkStatus();
      SendDequeuedRecords(connected);
    }
    if (has_more_outbound_) waker()();
    return absl::OkStatus();
  }

  absl::Status DequeueRecords() {
    Delivery delivery = subscription_->Dequeue(kDequeueBytes);
    has_more_outbound_ = !delivery.empty();
    if (delivery.notice) {
      subscribed_ = true;
      CountLost(delivery.notice->dropped_count);
    }
    dequeued_records_ = std::move(delivery.records);
    return delivery.end;
  }

  void SendDequeuedRecords(bool connected) {
    for (const Bytes& records : dequeued_records_) {
      wire::ForEachRecord(records.view(),
                          [&](const auto& message) { SendMessage(message, connected); });
    }
    dequeued_records_.clear();
  }

  void SendMessage(const wire::MessageView& message, bool connected) {
    const std::string_view hops = message.header(kHopsHeader).value_or("");
    for (const RouteTable::OutboundTarget& target : routes_.ResolveSubject(message.subject())) {
      if (!target.channel.ok()) {
        bridge().ReportFailedMessage(FailureReason::kUnmapped,
                                     absl::StrCat("a message on ", Quote(message.subject()), ": ",
                                                  target.channel.status().message()));
      } else if (ContainsHop(hops, target.hop)) {
        ++bridge().counters().echoes;
      } else if (connected) {
        session_->Publish(*target.channel, message.data(), target.echo_count);
      } else {
        CountLost(1);
      }
    }
  }

  RouteTable routes_;
  LeaderElector elector_;
  Role role_ = Role::kUnknown;  // As of the last UpdateRole().
  absl::Status lease_status_;
  bool was_up_ = false;
  bool was_follower_ = false;  // Since the last ReportResumption().
  int64_t logged_lost_count_ = 0;

  std::shared_ptr<Principal> principal_;
  std::optional<InboundPublisher> publisher_;
  bool has_inbound_gap_ = false;
  std::unique_ptr<Subscription> subscription_;
  bool subscribed_ = false;  // The broker has confirmed the subscription, or none is needed.
  bool has_more_outbound_ = false;
  std::vector<Bytes> dequeued_records_;  // They wait for Session::VerifyRole().

  std::optional<TcpAddress> primary_address_;  // Replaces the URL's address until an error.
  std::optional<Session> session_;
};

}  // namespace

std::unique_ptr<Worker> CreateForwarder(Bridge& bridge) {
  return std::make_unique<Forwarder>(bridge);
}

}  // namespace subgate::bridges::redis
