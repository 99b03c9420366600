// Authenticator, and the broker operations of the principals that it returns.
#include "server/auth/authenticator.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <map>

#include "absl/strings/escaping.h"
#include "tests/support/temporary_broker.h"
#include "wire/error.h"

namespace subgate {
namespace {

Identity MakeIdentity(const std::string& name) {
  return {.name = name,
          .tokens = {name + "-token"},
          .certificate_names = {name + ".example"},
          .publish = {.allow = {">"}},
          .subscribe = {.allow = {">"}}};
}

class AuthenticatorTest : public ::testing::Test {
 protected:
  void SetIdentities(std::vector<Identity> identities) {
    authenticator_->Update({.identities = std::move(identities)});
  }

  // Returns the principal's name, or the reason of the error.
  std::string IdentifyCaller(const Credentials& credentials,
                             ListenerType listener_type = ListenerType::kGrpc) {
    const auto principal = authenticator_->Authenticate(listener_type, credentials);
    return principal.ok() ? (*principal)->name() : wire::ReasonOf(principal.status());
  }

  std::shared_ptr<Principal> GetPrincipal(const std::string& token) {
    return authenticator_->Authenticate(ListenerType::kGrpc, {"Bearer " + token}).value();
  }

  static absl::StatusOr<std::unique_ptr<Subscription>> Subscribe(Principal& principal,
                                                                 const std::string& pattern) {
    return principal.Subscribe({.patterns = {pattern}}, [] {});
  }

  testing::TemporaryBroker backend_;
  const std::shared_ptr<Authenticator> authenticator_ =
      Authenticator::Create({}, backend_.broker(), backend_.environment());
};

TEST_F(AuthenticatorTest, ParsesBearerAndBasicAuthorization) {
  SetIdentities({MakeIdentity("ann")});
  EXPECT_EQ(IdentifyCaller({"Bearer ann-token"}), "ann");
  EXPECT_EQ(IdentifyCaller({"bEARER  ann-token "}), "ann");
  EXPECT_EQ(IdentifyCaller({"Basic " + absl::Base64Escape("anyone:ann-token")}), "ann");
  for (const char* authorization : {"", "ann-token", "Bearer", "Bearer ann-toke", "Bearer ann",
                                    "Basic !", "Digest ann-token"}) {
    EXPECT_EQ(IdentifyCaller({authorization}), "UNAUTHENTICATED") << authorization;
  }
}

TEST_F(AuthenticatorTest, TokenTakesPrecedenceOverCertificate) {
  SetIdentities({MakeIdentity("ann"), MakeIdentity("bob")});
  EXPECT_EQ(IdentifyCaller({"", {"unknown.example", "bob.example"}}), "bob");
  EXPECT_EQ(IdentifyCaller({"Bearer ann-token", {"bob.example"}}), "ann");
  EXPECT_EQ(IdentifyCaller({"Bearer wrong", {"bob.example"}}), "UNAUTHENTICATED");
  EXPECT_EQ(IdentifyCaller({"", {"unknown.example"}}), "UNAUTHENTICATED");
}

TEST_F(AuthenticatorTest, ExposedPortsRestrictAnonymousCallers) {
  const auto local = authenticator_->Authenticate(ListenerType::kHttp, {}).value();
  EXPECT_TRUE(local->CheckAdmin().ok());
  EXPECT_EQ(IdentifyCaller({}, ListenerType::kAdmin), "");

  authenticator_->Update({.http_exposed = true, .admin_exposed = true, .public_publish = {"open"}});
  EXPECT_FALSE(local->CheckNotRevoked().ok());
  EXPECT_EQ(IdentifyCaller({}, ListenerType::kAdmin), "UNAUTHENTICATED");
  const auto remote = authenticator_->Authenticate(ListenerType::kHttp, {}).value();
  EXPECT_TRUE(remote->CheckPublish("open").ok());
  EXPECT_FALSE(remote->CheckPublish("other").ok());
  EXPECT_FALSE(remote->CheckAdmin().ok());
}

TEST_F(AuthenticatorTest, RemovingTheLastIdentityDoesNotAdmitAnonymousCallers) {
  EXPECT_EQ(IdentifyCaller({}), "");
  SetIdentities({MakeIdentity("ann")});
  SetIdentities({});
  EXPECT_EQ(IdentifyCaller({}), "UNAUTHENTICATED");
}

TEST_F(AuthenticatorTest, UpdateRevokesOnlyRemovedOrReassignedCredentials) {
  Identity ann = MakeIdentity("ann");
  ann.tokens = {"kept", "removed", "reassigned"};
  SetIdentities({ann});
  const auto kept = GetPrincipal("kept");
  const auto removed = GetPrincipal("removed");
  const auto reassigned = GetPrincipal("reassigned");

  ann.tokens = {"kept"};
  SetIdentities({ann, {.name = "bob", .tokens = {"reassigned"}}});
  EXPECT_EQ(GetPrincipal("kept"), kept);
  EXPECT_TRUE(kept->CheckPublish("a").ok());
  EXPECT_EQ(wire::ReasonOf(removed->CheckPublish("a")), "UNAUTHENTICATED");
  EXPECT_EQ(wire::ReasonOf(reassigned->CheckPublish("a")), "UNAUTHENTICATED");
  EXPECT_EQ(GetPrincipal("reassigned")->name(), "bob");
}

TEST_F(AuthenticatorTest, ExpiryRevokesTheIdentityAndNotifiesListeners) {
  Identity ann = MakeIdentity("ann");
  ann.expires = backend_.clock().WallTime() + absl::Seconds(10);
  SetIdentities({ann});
  const auto principal = GetPrincipal("ann-token");
  int change_count = 0;
  ScopedHandle listener = authenticator_->AddChangeListener([&] { ++change_count; });

  backend_.clock().Advance(absl::Seconds(9));
  EXPECT_TRUE(principal->CheckNotRevoked().ok());
  EXPECT_EQ(change_count, 0);
  backend_.clock().Advance(absl::Seconds(1));
  EXPECT_THAT(principal->CheckNotRevoked().ToString(), ::testing::HasSubstr("expired"));
  EXPECT_FALSE(authenticator_->FindPrincipal(ListenerType::kHttp, "ann").ok());
  EXPECT_EQ(change_count, 1);

  listener.Reset();
  SetIdentities({MakeIdentity("ann")});
  EXPECT_EQ(IdentifyCaller({"Bearer ann-token"}), "ann");
  EXPECT_EQ(change_count, 1);
}

TEST_F(AuthenticatorTest, SubscriptionLimitSpansCredentialsAndReloads) {
  Identity ann = MakeIdentity("ann");
  ann.tokens = {"first", "second"};
  ann.max_subscriptions = 1;
  SetIdentities({ann});
  auto subscription = Subscribe(*GetPrincipal("first"), "a").value();
  SetIdentities({ann});
  EXPECT_EQ(wire::ReasonOf(Subscribe(*GetPrincipal("second"), "a").status()), "LIMIT_REACHED");
  subscription.reset();
  EXPECT_TRUE(Subscribe(*GetPrincipal("second"), "a").ok());
}

TEST_F(AuthenticatorTest, SubscriptionsAreAuthorizedAgainAfterAnUpdate) {
  Identity ann = MakeIdentity("ann");
  SetIdentities({ann});
  const auto principal = GetPrincipal("ann-token");
  const auto denied = Subscribe(*principal, "a.x").value();
  const auto overlapping = Subscribe(*principal, "a.*").value();
  const auto unaffected = Subscribe(*principal, "b").value();

  ann.subscribe.deny = {"a.x"};
  SetIdentities({ann});
  EXPECT_EQ(wire::ReasonOf(denied->Dequeue(1024).end), "PERMISSION_DENIED");
  EXPECT_EQ(wire::ReasonOf(overlapping->Dequeue(1024).end), "RIGHTS_CHANGED");
  EXPECT_TRUE(unaffected->Dequeue(1024).end.ok());
}

TEST_F(AuthenticatorTest, DeniedRequestFailsAloneAndPendingRequestsAreLimited) {
  Identity ann = MakeIdentity("ann");
  ann.publish.deny = {"denied"};
  ann.max_pending_requests = 1;
  SetIdentities({ann});
  const auto principal = GetPrincipal("ann-token");
  const auto responder = Subscribe(*principal, "help").value();
  std::map<int64_t, std::string> reasons;
  const auto requester = principal->NewRequester([&](std::span<const Reply> replies) {
    for (const Reply& reply : replies) reasons[reply.tag] = wire::ReasonOf(reply.error);
  });
  const auto send_requests = [&](const std::vector<wire::OutgoingMessage>& messages,
                                 const std::vector<RequestOptions>& options) {
    requester->Send(Batch::FromMessages(messages, {}, backend_.environment().memory).value(),
                    options, nullptr, [] {});
  };

  send_requests({{.subject = "denied"}, {.subject = "help"}}, {{.tag = 1}, {.tag = 2}});
  send_requests({{.subject = "help"}}, {{.tag = 3}});
  backend_.clock().Advance(2 * kDefaultRequestTimeout);
  send_requests({{.subject = "nobody"}}, {{.tag = 4}});
  const std::map<int64_t, std::string> expected = {
      {1, "PERMISSION_DENIED"}, {2, "REQUEST_TIMEOUT"}, {3, "LIMIT_REACHED"}, {4, "NO_RESPONDERS"}};
  EXPECT_EQ(reasons, expected);
}

}  // namespace
}  // namespace subgate
