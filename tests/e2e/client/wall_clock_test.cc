// Timeouts must be independent of steps of the wall clock.
#include <future>

#include "absl/time/clock.h"
#include "tests/e2e/client/fixture.h"

// Defined in wall_clock_shim.c.
extern "C" void SetWallClockOffset(long seconds);

namespace subgate::client {
namespace {

constexpr absl::Duration kShortTimeout = absl::Milliseconds(200);

class WallClockTest : public ClientTest {
 protected:
  ~WallClockTest() override { StepWallClock(absl::ZeroDuration()); }

  // Returns once absl::Now(), which reads the system clock only periodically, reflects the step.
  static void StepWallClock(absl::Duration offset) {
    SetWallClockOffset(absl::ToInt64Seconds(offset));
    const auto get_error = [] {
      return absl::AbsDuration(absl::Now() - absl::FromChrono(std::chrono::system_clock::now()));
    };
    while (get_error() > absl::Seconds(1)) absl::SleepFor(absl::Milliseconds(10));
  }

  // Returns the status of `call`. If it blocks, resumes the server so that it completes with an
  // unexpected status.
  template <typename Call>
  absl::Status RunWithWatchdog(Call call) {
    std::future<absl::Status> status = std::async(std::launch::async, call);
    if (status.wait_for(kTestTimeout) == std::future_status::timeout) {
      ADD_FAILURE() << "the call did not time out";
      SignalServer(SIGCONT);
    }
    return status.get();
  }
};

TEST_F(WallClockTest, StepDoesNotExtendTimeouts) {
  const auto client = Connect();
  const Subscription responder =
      ValueOrThrow(client->Respond("a", [](const Message&) { return "reply"; }));
  ValueOrThrow(client->Request("a", ""));
  SuspendServer();
  StepWallClock(absl::Hours(1));

  ASSERT_OK(client->Publish("b", ""));
  ASSERT_TRUE(
      absl::IsDeadlineExceeded(RunWithWatchdog([&] { return client->Flush(kShortTimeout); })));
  EXPECT_EQ(
      ReasonOf(RunWithWatchdog([&] { return client->Request("a", "", kShortTimeout).status(); })),
      "REQUEST_TIMEOUT");
  SignalServer(SIGCONT);
}

TEST_F(WallClockTest, ForwardStepDoesNotExpireRequests) {
  Recorder<absl::Status> long_request_statuses;
  const auto client = Connect();
  const Subscription silent_subscriber = ValueOrThrow(client->Subscribe("a", RecordData()));
  const auto record_status = [this](const Reply& reply) { statuses_.Add(reply.status); };
  // While the server is suspended, only the client's periodic sweep times requests out. A short
  // request's failure therefore shows that a sweep has run.
  const auto wait_for_sweep = [&](size_t status_count) {
    ASSERT_OK(client->RequestAsync({.subject = "a"}, record_status, {absl::Milliseconds(1)}));
    statuses_.WaitForCount(status_count);
  };
  ASSERT_OK(client->RequestAsync(
      {.subject = "a"}, [&](const Reply& reply) { long_request_statuses.Add(reply.status); },
      {absl::Minutes(30)}));
  received_.WaitForCount(1);
  SuspendServer();
  wait_for_sweep(1);
  StepWallClock(absl::Hours(1));
  wait_for_sweep(2);
  EXPECT_THAT(long_request_statuses.items(), testing::IsEmpty());
  SignalServer(SIGCONT);
}

}  // namespace
}  // namespace subgate::client
