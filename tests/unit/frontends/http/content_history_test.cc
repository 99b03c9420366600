#include "server/frontends/http/content_history.h"

#include <gmock/gmock.h>

#include <set>
#include <string>

#include "server/frontends/http/crypto.h"

namespace subgate::websub {
namespace {

using enum ContentVerdict;

// Stores and reloads the history around each body, as the gateway does.
class ContentHistoryTest : public ::testing::Test {
 protected:
  ContentVerdict Poll(const std::string& body, bool validators_changed = false) {
    ContentHistory history = Load();
    const ContentVerdict verdict =
        history.AddPolled(ComputeFingerprint({body}), "", validators_changed);
    encoded_ = history.Encode();
    return verdict;
  }

  ContentVerdict Push(const std::string& body, const std::string& message_id = "") {
    ContentHistory history = Load();
    const ContentVerdict verdict = history.AddPushed(ComputeFingerprint({body}), message_id);
    encoded_ = history.Encode();
    return verdict;
  }

  ContentHistory Load() const { return ContentHistory::Decode(encoded_, follow_); }

  FollowRecord follow_ = {.instance_id = "first"};
  std::string encoded_;
};

TEST_F(ContentHistoryTest, SameBodyIsPublishedOnceFromEitherSource) {
  EXPECT_EQ(Poll("a"), kChanged);
  EXPECT_EQ(Poll("a", /*validators_changed=*/true), kUnchanged);
  EXPECT_EQ(Push("a"), kUnchanged);
  EXPECT_EQ(Push("b"), kChanged);
  EXPECT_EQ(Push("b"), kUnchanged);
  EXPECT_EQ(Poll("b", /*validators_changed=*/true), kUnchanged);
}

TEST_F(ContentHistoryTest, RevertIsAChangeWithANewId) {
  std::set<std::string> change_ids;
  for (const char* body : {"a", "b", "a"}) {
    EXPECT_EQ(Poll(body), kChanged);
    change_ids.insert(Load().change_id());
  }
  for (const char* body : {"b", "a", "b"}) {
    EXPECT_EQ(Push(body), kChanged);
    change_ids.insert(Load().change_id());
  }
  EXPECT_EQ(change_ids.size(), 6U);
}

TEST_F(ContentHistoryTest, ConcurrentPollAndPushGetTheSameId) {
  Poll("a");
  const std::string before = encoded_;
  Poll("b");
  const std::string polled_id = Load().change_id();
  encoded_ = before;
  Push("b");
  EXPECT_EQ(Load().change_id(), polled_id);
}

TEST_F(ContentHistoryTest, UnchangedUrlIsNotRepublishedAfterAPartialPush) {
  Poll("feed");
  Push("entry");
  EXPECT_EQ(Poll("feed"), kUnchanged);
  EXPECT_EQ(Poll("feed", /*validators_changed=*/true), kChanged);
}

TEST_F(ContentHistoryTest, SupersededBodyIsPublishedOnlyIfASecondPollConfirmsIt) {
  Poll("a");
  Push("b");
  Push("c");
  EXPECT_EQ(Poll("b"), kPossiblyStale);
  EXPECT_EQ(Poll("b"), kChanged);
}

TEST_F(ContentHistoryTest, EqualEventsAreDistinct) {
  EXPECT_EQ(Push("rain"), kChanged);
  EXPECT_EQ(Push("rain"), kChanged);
  EXPECT_EQ(Poll("rain"), kUnchanged);
  EXPECT_EQ(Push("sun", "1"), kChanged);
  EXPECT_EQ(Push("sun", "2"), kChanged);
  EXPECT_EQ(Push("sun", "2"), kUnchanged);
}

TEST_F(ContentHistoryTest, RecreatedFollowStartsWithAnEmptyHistory) {
  Poll("a");
  const std::string first_id = Load().change_id();
  follow_.instance_id = "second";
  EXPECT_EQ(Poll("a"), kChanged);
  EXPECT_NE(Load().change_id(), first_id);
}

TEST_F(ContentHistoryTest, StartsFromTheFingerprintOfRelease010) {
  follow_ =
      FollowRecord::Decode("url=http%3A%2F%2Fa.test&fingerprint=" + ComputeFingerprint({"a"}));
  EXPECT_EQ(Poll("a"), kUnchanged);
  EXPECT_EQ(Poll("b"), kChanged);
  EXPECT_EQ(Poll("a"), kChanged);
}

}  // namespace
}  // namespace subgate::websub
