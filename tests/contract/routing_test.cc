// Routing of live messages to subscribers and queue groups.
#include <algorithm>
#include <list>
#include <map>
#include <random>
#include <thread>

#include "absl/strings/str_split.h"
#include "tests/contract/fixture.h"

namespace subgate::testing {
namespace {

bool MatchNaively(const std::string& pattern, const std::string& subject) {
  const Strings pattern_tokens = absl::StrSplit(pattern, '.');
  const Strings tokens = absl::StrSplit(subject, '.');
  for (size_t i = 0; i < pattern_tokens.size(); ++i) {
    if (i == tokens.size()) return false;
    if (pattern_tokens[i] == ">") return true;
    if (pattern_tokens[i] != "*" && pattern_tokens[i] != tokens[i]) return false;
  }
  return pattern_tokens.size() == tokens.size();
}

std::string MakeRandomSubject(std::mt19937& random, bool wildcards) {
  const char* const tokens[] = {"a", "b", "a*", "*"};
  std::string text = tokens[random() % (wildcards ? 4 : 3)];
  while (random() % 2 == 0) text += std::string(".") + tokens[random() % (wildcards ? 4 : 3)];
  if (!wildcards || random() % 4 != 0) return text;
  return random() % 4 == 0 ? ">" : text + ".>";
}

struct Member {
  SubscribeOptions options;
  Subscriber subscriber;

  bool MatchesSubject(const std::string& subject) const {
    return std::ranges::any_of(
        options.patterns, [&](const std::string& item) { return MatchNaively(item, subject); });
  }
};

// Checks the messages that `members` received from a batch whose payloads are their indexes.
void ExpectRouted(std::list<Member>& members, const Strings& subjects,
                  const std::vector<MessageOutcome>& outcomes, bool counted) {
  // By message, then by receiver: a queue group's name, or one of its own for a plain member.
  std::vector<std::map<std::string, int>> expected(subjects.size());
  auto copies = expected;
  int plain = 0;
  for (Member& member : members) {
    const std::string& group = member.options.queue_group;
    const std::string receiver = group.empty() ? std::to_string(plain++) : group;
    for (size_t i = 0; i < subjects.size(); ++i) {
      if (member.MatchesSubject(subjects[i])) expected[i][receiver] = 1;
    }
    int last = -1;
    for (const std::string& data : member.subscriber.DequeuePayloads()) {
      ASSERT_LT(last, std::stoi(data));
      last = std::stoi(data);
      ASSERT_TRUE(member.MatchesSubject(subjects[last]));
      ++copies[last][receiver];
    }
  }
  ASSERT_EQ(copies, expected);
  for (size_t i = 0; i < subjects.size(); ++i) {
    ASSERT_EQ(static_cast<size_t>(outcomes[i].receivers), counted ? expected[i].size() : 0);
  }
}

TEST_P(Contract, RoutesLikeANaiveModelUnderChurn) {
  std::mt19937 random(3);
  std::list<Member> members;
  for (int round = 0; round < 500; ++round) {
    if (random() % 30 < members.size()) {
      members.erase(std::next(members.begin(), static_cast<int>(random() % members.size())));
    } else {
      SubscribeOptions options{.queue_group = Strings{"", "", "g", "h"}[random() % 4]};
      options.patterns.resize(1 + random() % 3);
      for (std::string& pattern : options.patterns) pattern = MakeRandomSubject(random, true);
      members.push_back({options, Subscribe(options)});
    }
    Strings subjects(1 + random() % 12);
    Strings payloads(subjects.size());
    Messages messages;
    for (size_t i = 0; i < subjects.size(); ++i) {
      subjects[i] = i > 0 && random() % 3 == 0 ? subjects[i - 1] : MakeRandomSubject(random, false);
      payloads[i] = std::to_string(i);
      messages.push_back({.subject = subjects[i], .data = payloads[i]});
    }
    ASSERT_NO_FATAL_FAILURE(ExpectRouted(members, subjects, Publish(messages), counts_receivers()))
        << round;
  }
}

TEST_P(Contract, KeepsEachPublishersOrderAcrossThreads) {
  constexpr int kPublishers = 3;
  constexpr int kMessagesPerPublisher = 1500;
  Subscriber subscriber = Subscribe({.patterns = {"n.*"}});
  std::vector<std::jthread> threads;
  threads.reserve(kPublishers + 1);
  for (int publisher = 0; publisher < kPublishers; ++publisher) {
    threads.emplace_back([&, subject = "n." + std::to_string(publisher)] {
      for (int i = 0; i < kMessagesPerPublisher; ++i) {
        const std::string number = std::to_string(i);
        EXPECT_TRUE(
            StartPublish({{.subject = subject, .data = number, .id = number}}).result().ok());
      }
    });
  }
  threads.emplace_back([&] {
    for (int i = 0; i < 300; ++i) Subscribe({.patterns = {"n.>"}, .queue_group = "churn"});
  });
  std::map<std::string, int> next;
  for (const std::string& encoded :
       subscriber.WaitForEncoded(size_t{kPublishers} * kMessagesPerPublisher)) {
    const wire::MessageView message = GetView(encoded);
    ASSERT_EQ(message.data(), std::to_string(next[std::string(message.subject())]++));
  }
}

TEST_P(Contract, QueueGroupBalancesLoadAndSkipsBusyMember) {
  Subscriber first = Subscribe({.patterns = {"a"}, .queue_group = "q"});
  Subscriber second = Subscribe({.patterns = {"*"}, .queue_group = "q"});
  Publish(Messages(10, {.subject = "a"}));
  EXPECT_EQ(first.DequeuePayloads().size(), 5U);
  for (int i = 0; i < 20; ++i) {
    Publish({{.subject = "a"}});
    EXPECT_EQ(first.DequeuePayloads().size(), 1U);
  }
  EXPECT_EQ(second.DequeuePayloads().size(), 5U);
}

TEST_P(Contract, UnsubscribedMembersBacklogGoesOnlyToItsGroup) {
  Subscriber leaving = Subscribe({.patterns = {"a"}, .queue_group = "q"});
  Publish({{.subject = "a", .data = "1"}, {.subject = "a", .data = "2"}});
  Subscriber remaining = Subscribe({.patterns = {"a"}, .queue_group = "q"});
  Subscriber other = Subscribe({.patterns = {"a"}, .queue_group = "r"});
  Subscriber plain = Subscribe({.patterns = {"a"}});
  leaving.Unsubscribe();
  EXPECT_EQ(remaining.DequeuePayloads(), (Strings{"1", "2"}));
  EXPECT_EQ(other.DequeuePayloads(), Strings{});
  EXPECT_EQ(plain.DequeuePayloads(), Strings{});
}

TEST_P(Contract, WildcardsMatchNeitherRepliesNorEvents) {
  Subscriber all = Subscribe({.patterns = {">", "*.x"}});
  Subscriber events = Subscribe({.patterns = {"$SUBGATE.>"}});
  Publish({{.subject = "_INBOX.x"}});
  broker().Publish(Batch::FromEvent({.subject = "$SUBGATE.x", .data = "event"}, memory_), {},
                   [](const auto&) {});
  WaitForDelivery();
  EXPECT_EQ(events.DequeuePayloads(), Strings{"event"});
  EXPECT_EQ(all.DequeuePayloads(), Strings{});
}

TEST_P(Contract, BatchWithoutRequiredReceiverIsNotDelivered) {
  Subscriber subscriber = Subscribe({.patterns = {"a"}});
  EXPECT_EQ(GetPublishErrorReason({{.subject = "a"}, {.subject = "b"}},
                                  {.require = Requirement::kReceiver}),
            "NO_RECEIVER");
  EXPECT_EQ(GetPublishErrorReason({{.subject = "a"}}, {.require = Requirement::kStorage}),
            "NOT_STORED");
  EXPECT_EQ(subscriber.DequeuePayloads(), Strings{});
}

TEST_P(Contract, MessageFieldsArePreserved) {
  Subscriber subscriber = Subscribe({.patterns = {"a"}});
  const std::vector<wire::Header> headers = {
      {"", "no name"},           {"Content-Type", "own"}, {"Empty", ""},
      {"Lines", "1\r\nX: 2"},    {"Nats-Msg-Id", "own"},  {"Nats-Trace-Dest", "a"},
      {"Plain", "fine, \u00e9"}, {"Status", "503"},       {"Subgate-Timeout", "1"},
      {"a b:c", " padded "},     {"plain", "other"}};
  const Messages messages = {
      {.subject = "a", .headers = headers, .id = "1", .key = "k", .content_type = "text/plain"},
      {.subject = "a", .id = " 2\n", .key = "k\t", .content_type = " ", .reply_to = "b"},
      {.subject = "a", .error_code = absl::StatusCode::kAborted, .error_message = "plain"},
      {.subject = "a", .error_code = absl::StatusCode::kAborted, .error_message = "two\nlines"},
      {.subject = "a", .data = std::string_view("\0\r\n\xff", 4)},
      {.subject = "a"}};
  const auto fields = [](const wire::MessageView& message) {
    return std::tuple(message.data(), message.headers(), message.id(), message.key(),
                      message.content_type(), message.reply_to(), message.error(),
                      message.expire_time());
  };
  Publish(messages);
  const Batch sent = MakeBatch(messages);
  const Strings arrived = subscriber.DequeueEncoded();
  ASSERT_EQ(arrived.size(), sent.size());
  for (size_t i = 0; i < sent.size(); ++i)
    EXPECT_EQ(fields(GetView(arrived[i])), fields(sent.GetView(i)));
}

TEST_P(Contract, GapNoticeReachesOnlyOverlappingSubscriptions) {
  Subscriber affected = Subscribe({.patterns = {"x", "a.*"}});
  Subscriber other = Subscribe({.patterns = {"b.*"}});
  broker().ReportGap({"c", "*.1.>", "a.>"});
  WaitForDelivery();
  const std::optional<Notice> notice = (*affected).Dequeue(1).notice;
  EXPECT_TRUE(notice && notice->kind == Notice::Kind::kGap);
  EXPECT_TRUE((*other).Dequeue(1).empty());
}

TEST_P(Contract, RejectsInvalidSubscribeOptions) {
  const auto reason = [&](SubscribeOptions options) {
    return wire::ReasonOf(broker().Subscribe(std::move(options), [] {}).status());
  };
  EXPECT_EQ(reason({}), "INVALID_ARGUMENT");
  EXPECT_EQ(reason({.patterns = {"a", "b..c"}}), "INVALID_SUBJECT");
  EXPECT_EQ(reason({.patterns = {"a"}, .queue_group = "q", .durable = "d"}), "INVALID_ARGUMENT");
  EXPECT_EQ(reason({.patterns = Strings(1001, "a")}), "LIMIT_REACHED");
}

}  // namespace
}  // namespace subgate::testing
