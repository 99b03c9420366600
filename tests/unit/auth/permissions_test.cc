#include "server/auth/permissions.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "server/auth/account.h"
#include "wire/error.h"

namespace subgate {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::IsEmpty;
using Patterns = std::vector<std::string>;

const Identity kShop = {.name = "shop",
                        .publish = {.allow = {"orders.>"}, .deny = {"orders.*.internal"}},
                        .subscribe = {.allow = {"orders.>", "news"}, .deny = {"orders.secret.>"}}};

TEST(Permissions, PublishRequiresAnAllowPatternAndNoDenyPattern) {
  const Permissions permissions(kShop);
  EXPECT_TRUE(permissions.CheckPublish("orders.eu").ok());
  EXPECT_TRUE(permissions.CheckPublish("_INBOX.reply").ok());
  for (const char* subject : {"orders", "news", "orders.eu.internal"}) {
    const absl::Status status = permissions.CheckPublish(subject);
    EXPECT_EQ(wire::ReasonOf(status), "PERMISSION_DENIED");
    EXPECT_THAT(status.ToString(), HasSubstr("\"shop\""));
    EXPECT_THAT(status.ToString(), HasSubstr(subject));
  }
}

TEST(Permissions, AnonymousCallerIsDeniedAsUnauthenticated) {
  EXPECT_EQ(wire::ReasonOf(Permissions(Identity()).CheckPublish("a")), "UNAUTHENTICATED");
}

TEST(Permissions, BatchCheckCoversEachSubjectAndReplyTo) {
  MemoryBudget memory(1 << 20);
  const auto check_batch = [&](const std::vector<wire::OutgoingMessage>& messages) {
    return Permissions(kShop).CheckPublish(Batch::FromMessages(messages, {}, memory).value());
  };
  EXPECT_TRUE(
      check_batch({{.subject = "orders.a", .reply_to = "orders.b"}, {.subject = "_INBOX.x"}}).ok());
  EXPECT_THAT(check_batch({{.subject = "orders.a"}, {.subject = "news"}}).ToString(),
              HasSubstr("message 1"));
  // The check skips a repeated subject and a reply, but never their reply_to.
  for (const char* subject : {"orders.a", "_INBOX.x"}) {
    EXPECT_THAT(
        check_batch({{.subject = subject}, {.subject = subject, .reply_to = "news"}}).ToString(),
        HasSubstr("message 1: reply_to"));
  }
}

TEST(Permissions, LiveSubscriptionExcludesOverlappingDenyPatterns) {
  const Permissions permissions(kShop);
  EXPECT_THAT(permissions.CheckSubscribe(Patterns{"orders.eu.>", "news"}).value(), IsEmpty());
  EXPECT_THAT(permissions.CheckSubscribe(Patterns{"orders.*.x"}).value(),
              ElementsAre("orders.secret.>"));
  for (const char* pattern : {">", "*", "orders.secret.x", "$SUBGATE.>"}) {
    EXPECT_FALSE(permissions.CheckSubscribe(Patterns{"news", pattern}).ok()) << pattern;
  }
}

TEST(Permissions, ReadAllRejectsAnyOverlapWithADenyPattern) {
  const Permissions permissions(kShop);
  EXPECT_TRUE(permissions.CheckReadAll(Patterns{"orders.eu.>"}).ok());
  EXPECT_EQ(wire::ReasonOf(permissions.CheckReadAll(Patterns{"orders.>"})), "PERMISSION_DENIED");
}

TEST(Permissions, OnlyTheOwnerAndAdminsMayUseADurable) {
  EXPECT_TRUE(Permissions(kShop).CheckOwner({.owner = "shop"}).ok());
  EXPECT_FALSE(Permissions(kShop).CheckOwner({.owner = "other"}).ok());
  EXPECT_TRUE(Permissions({.name = "ops", .admin = true}).CheckOwner({.owner = "other"}).ok());
  EXPECT_FALSE(Permissions(Identity()).CheckOwner({.owner = ""}).ok())
      << "an anonymous caller must not own the durables that have no owner";
}

TEST(Account, PublishQuotaAllowsOneSecondOfBurstAndRefills) {
  Account account;
  account.set_permissions(std::make_shared<Permissions>(Identity{.max_publish_rate = 100}));
  const absl::Time start = absl::UnixEpoch();
  EXPECT_TRUE(account.ConsumePublishQuota(99, start).ok());
  EXPECT_TRUE(account.ConsumePublishQuota(201, start).ok());
  EXPECT_EQ(wire::ReasonOf(account.ConsumePublishQuota(1, start + absl::Seconds(1.9))),
            "LIMIT_REACHED");
  EXPECT_TRUE(account.ConsumePublishQuota(1, start + absl::Seconds(2.1)).ok());
}

TEST(UsageCounter, FailedAcquisitionUsesNoCapacity) {
  UsageCounter counter;
  EXPECT_TRUE(counter.TryAcquire(2, 3));
  EXPECT_FALSE(counter.TryAcquire(2, 3));
  EXPECT_TRUE(counter.TryAcquire(1, 3));
  counter.Release(2);
  EXPECT_TRUE(counter.TryAcquire(2, 3));
}

}  // namespace
}  // namespace subgate
