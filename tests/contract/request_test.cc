// Requests and replies.
#include "absl/strings/str_cat.h"
#include "tests/contract/fixture.h"

namespace subgate::testing {
namespace {

// Records each reply as "TAG:DATA", "TAG!REASON" or "TAG.", with a "+" if more will follow.
class TestRequester {
 public:
  // `wait_for_delivery` waits until a request has arrived.
  TestRequester(Broker& broker, std::function<void()> wait_for_delivery)
      : wait_for_delivery_(std::move(wait_for_delivery)),
        requester_(broker.NewRequester([this](std::span<const Reply> replies) {
          for (const Reply& reply : replies) replies_.push_back(DescribeReply(reply));
        })) {}

  void SendRequest(Batch request, RequestOptions options) {
    requester_->Send(std::move(request), {&options, 1}, nullptr, [] {});
    wait_for_delivery_();
  }
  Strings DequeueReplies() { return std::exchange(replies_, {}); }

 private:
  static std::string DescribeReply(const Reply& reply) {
    std::string text = ".";
    if (!reply.message.empty())
      text = ":" + std::string(GetView(std::string(reply.message)).data());
    if (!reply.error.ok()) text = "!" + wire::ReasonOf(reply.error);
    return absl::StrCat(reply.tag, text, reply.more ? "+" : "");
  }

  std::function<void()> wait_for_delivery_;
  Strings replies_;
  std::unique_ptr<Requester> requester_;
};

Strings DequeueReplyAddresses(Subscriber& responder) {
  Strings addresses = responder.DequeueEncoded();
  for (std::string& address : addresses) address = std::string(GetView(address).reply_to());
  return addresses;
}

TEST_P(Contract, FirstReplyReachesOnlyItsRequester) {
  Subscriber responder = Subscribe({.patterns = {">"}});
  TestRequester requester(broker(), [this] { WaitForDelivery(); });
  TestRequester other(broker(), [this] { WaitForDelivery(); });
  requester.SendRequest(MakeBatch({{.subject = "q", .reply_to = "forged"}}), {.tag = 1});
  other.SendRequest(MakeBatch({{.subject = "q"}}), {.tag = 2});
  const Strings addresses = DequeueReplyAddresses(responder);
  ASSERT_EQ(addresses.size(), 2U);

  std::string guess = addresses[0];
  guess.back() = guess.back() == 'a' ? 'b' : 'a';
  EXPECT_EQ(GetPublishErrorReason({{.subject = guess}}, {.require = Requirement::kReceiver}),
            "NO_RECEIVER");
  const auto outcomes =
      Publish({{.subject = addresses[1], .error_code = absl::StatusCode::kAborted},
               {.subject = addresses[0], .data = "first"},
               {.subject = addresses[0], .data = "second"}});
  EXPECT_EQ(outcomes[1].receivers, counts_receivers() ? 1 : 0);
  EXPECT_EQ(outcomes[2].receivers, 0);
  EXPECT_EQ(requester.DequeueReplies(), Strings{"1:first"});
  EXPECT_EQ(other.DequeueReplies(), Strings{"2!RESPONDER_ERROR"});
  EXPECT_EQ(responder.DequeuePayloads(), Strings{});
}

TEST_P(Contract, RequestWithoutResponderFailsImmediately) {
  Subscriber elsewhere = Subscribe({.patterns = {"other"}});
  TestRequester requester(broker(), [this] { WaitForDelivery(); });
  requester.SendRequest(MakeBatch({{.subject = "q"}}), {.tag = 1});
  EXPECT_EQ(requester.DequeueReplies(), Strings{"1!NO_RESPONDERS"});
}

TEST_P(UncountedContract, RequestWithOnlyTapsAndDurablesTimesOut) {
  Subscriber tap = Subscribe({.patterns = {"q"}, .drop_oldest = true});
  ASSERT_TRUE(broker().durables().Create({.name = "d", .patterns = {"q"}}).ok());
  TestRequester requester(broker(), [this] { WaitForDelivery(); });
  requester.SendRequest(MakeBatch({{.subject = "q"}}), {.tag = 1});
  clock_.Advance(kDefaultRequestTimeout);
  EXPECT_EQ(requester.DequeueReplies(), Strings{"1!REQUEST_TIMEOUT"});
  EXPECT_EQ(broker().durables().Get("d")->backlog_count, 0);
}

TEST_P(CountingContract, TapsAndDurablesAreNotResponders) {
  Subscriber tap = Subscribe({.patterns = {"q"}, .drop_oldest = true});
  ASSERT_TRUE(broker().durables().Create({.name = "d", .patterns = {"q"}}).ok());
  TestRequester requester(broker(), [this] { WaitForDelivery(); });
  requester.SendRequest(MakeBatch({{.subject = "q"}}), {.tag = 1});
  EXPECT_EQ(requester.DequeueReplies(), Strings{"1!NO_RESPONDERS"});
  EXPECT_EQ(broker().durables().Get("d")->backlog_count, 0);
}

TEST_P(Contract, ExpiredRequestIsNotDelivered) {
  Subscriber responder = Subscribe({.patterns = {"q"}});
  TestRequester requester(broker(), [this] { WaitForDelivery(); });
  requester.SendRequest(MakeBatch({{.subject = "q", .data = "patient", .id = "1"}}), {.tag = 1});
  requester.SendRequest(MakeBatch({{.subject = "q", .id = "1"}}),
                        {.tag = 2, .timeout = absl::Seconds(1)});
  clock_.Advance(absl::Seconds(1));
  EXPECT_EQ(requester.DequeueReplies(), Strings{"2!REQUEST_TIMEOUT"});
  EXPECT_EQ(responder.DequeuePayloads(), Strings{"patient"});
  clock_.Advance(absl::Seconds(4));
  EXPECT_EQ(requester.DequeueReplies(), Strings{"1!REQUEST_TIMEOUT"});
}

TEST_P(Contract, RequestCollectsMultipleReplies) {
  Subscriber responder = Subscribe({.patterns = {"q"}});
  TestRequester requester(broker(), [this] { WaitForDelivery(); });
  requester.SendRequest(MakeBatch({{.subject = "q"}}), {.tag = 1, .max_replies = 2});
  requester.SendRequest(MakeBatch({{.subject = "q"}}), {.tag = 2, .max_replies = -1});
  for (const std::string& address : DequeueReplyAddresses(responder)) {
    Publish(Messages(3, {.subject = address, .data = "r"}));
  }
  clock_.Advance(kDefaultRequestTimeout);
  EXPECT_EQ(requester.DequeueReplies(), (Strings{"1:r+", "1:r", "2:r+", "2:r+", "2:r+", "2."}));
}

TEST_P(CountingContract, QueueGroupSkipsMemberThatNeverReplies) {
  Subscriber hung = Subscribe({.patterns = {"q"}, .queue_group = "g"});
  Subscriber healthy = Subscribe({.patterns = {"q"}, .queue_group = "g"});
  TestRequester requester(broker(), [this] { WaitForDelivery(); });
  size_t lost_count = 0;
  for (int i = 0; i < 20; ++i) {
    requester.SendRequest(MakeBatch({{.subject = "q"}}), {.timeout = absl::Seconds(1)});
    lost_count += hung.DequeuePayloads().size();
    for (const std::string& address : DequeueReplyAddresses(healthy))
      Publish({{.subject = address}});
    clock_.Advance(absl::Seconds(1));
  }
  EXPECT_EQ(lost_count, 1U);
}

}  // namespace
}  // namespace subgate::testing
