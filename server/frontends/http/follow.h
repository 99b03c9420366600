// One followed URL. It executes the steps of its FollowStateMachine, and serves its callback URL.
#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "server/frontends/http/change_publisher.h"
#include "server/frontends/http/context.h"
#include "server/frontends/http/follow_record.h"
#include "server/frontends/http/follow_state_machine.h"
#include "server/frontends/http/leadership_monitor.h"
#include "server/frontends/http/record_store.h"
#include "server/net/fetch.h"
#include "server/net/server.h"

namespace subgate::websub {

// Every gateway serves the callback, but only the leader polls and subscribes. Use this class only
// on the event loop.
class Follow {
 public:
  struct Dependencies {
    Context& context;
    const LeadershipMonitor& leadership;
    RecordStore& record_store;
    ChangePublisher& change_publisher;
  };

  Follow(const Dependencies& dependencies, FollowRecord record);

  // Abandons the requests in flight and, on the leader, starts with a poll.
  void Restart();
  // Applies a record that another gateway has stored.
  void ApplyRemoteRecord(FollowRecord record);
  // Sets a spec with the same URL and subject, and restarts. `done` runs once it is stored.
  void SetSpec(const FollowSpec& spec, bool declared, StatusCallback done);

  // Stops all requests. From now on the callback only verifies an unsubscription. Call one of the
  // next two functions afterwards; `on_finished` then runs when this object can be destroyed.
  void Stop(Task on_finished);
  // Deletes the stored state, calls `done`, and asks the hub to unsubscribe.
  void DeleteAndUnsubscribe(StatusCallback done);
  // For a follow that another gateway has deleted.
  void AwaitUnsubscribeVerification();

  // Whether `token` is the last path segment of the callback URL.
  bool HasCallbackToken(std::string_view token) const;
  void ServeCallback(http::Request request, const http::Responder& respond);

  const FollowRecord& record() const { return machine_.record(); }
  FollowState GetState() const { return machine_.GetState(GetWallTime()); }
  // The latest errors of the hub and of polling, even if later requests have succeeded.
  std::string FormatLastError() const;

 private:
  // The latest error of one kind of request.
  struct LastError {
    std::string message;
    bool is_current = false;  // No request has succeeded since.
  };

  void ScheduleNextStep();
  void RunStep(FollowStateMachine::Step step);

  void SendPoll(absl::Time now);
  void HandlePollResponse(absl::StatusOr<http::Response> response, const std::string& final_url);
  void PublishPolledContent(http::Response response);
  void FinishPoll();
  void FailPoll(const std::string& message, FollowStateMachine::RetryLimit limit);

  void SendSubscribeRequest(absl::Time now);
  void HandleHubResponse(const absl::StatusOr<http::Response>& response);
  void FailHubRequest(const std::string& message, FollowStateMachine::RetryLimit limit);
  http::FetchRequest BuildHubRequest(const char* mode) const;

  void ServePush(http::Request request, const http::Responder& respond);
  void ServeVerification(const http::Form& query, const http::Responder& respond);
  void HandleHubNotice(const std::string& mode, const std::string& reason);

  bool is_stopped() const { return on_finished_ != nullptr; }
  absl::Time GetWallTime() const { return context_.environment.clock.WallTime(); }
  std::string_view GetCallbackToken() const;
  http::Headers GetUserHeaders() const;
  // What an error message must not contain.
  std::vector<std::string> CollectSecrets() const;
  // Logs `message` unless it repeats the current error.
  void ReportError(const std::string& message, LastError& last_error);
  void SaveRecord(StatusCallback done);

  const Dependencies& dependencies_;
  Context& context_;
  const std::string id_;
  FollowStateMachine machine_;
  // If-None-Match and If-Modified-Since, from the last response whose body was handled.
  http::Headers conditional_headers_;
  LastError poll_error_;
  LastError hub_error_;
  Task on_finished_;  // Set by Stop().
  OneShotTimer timer_;
  WeakCallbackFactory poll_callbacks_;
  WeakCallbackFactory hub_callbacks_;
  WeakCallbackFactory weak_factory_;
};

}  // namespace subgate::websub
