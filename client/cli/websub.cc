// subgate websub
#include <memory>

#include "absl/strings/str_cat.h"
#include "client/cli/command.h"
#include "client/cli/input.h"
#include "client/cli/json.h"
#include "client/cli/text.h"
#include "client/cli/websub_rows.h"
#include "client/cpp/src/admin_call.h"
#include "client/cpp/src/proto_time.h"
#include "subgate/v1/websub.pb.h"

namespace subgate::cli {
namespace {

using client::CallAdmin;
using client::Client;

// The union of the arguments of all `websub` subcommands.
struct WebSubArguments {
  std::string subject;
  std::string url;
  std::vector<std::string> headers;
  std::string secret;
  bool rotate_secret = false;
  int concurrency = 1;
  std::string hub;
  std::string topic;
  bool poll = false;
  std::optional<absl::Duration> interval;
  std::string id;
};

using WebSubAction = absl::Status (*)(Session&, Client&, const WebSubArguments&);

template <typename Item>
void AddCommonFields(const char* kind, const Item& item, JsonObject& json) {
  json.AddString("id", item.id())
      .AddString("kind", kind)
      .AddString("subject", item.subject())
      .AddString("url", item.url())
      .AddString("state", FormatState(item))
      .AddString("last_error", item.last_error());
  if (item.has_expire_time()) {
    json.AddString("expire_time", FormatRfc3339(client::FromProto(item.expire_time())));
  }
}

std::string FormatJson(const v1::Callback& callback, const std::string& secret = "") {
  JsonObject json;
  AddCommonFields(callback.webhook() ? "webhook" : "websub", callback, json);
  json.AddInteger("backlog_count", callback.backlog_count())
      .AddInteger("dead_letter_count", callback.dead_letter_count());
  if (!secret.empty()) json.AddString("secret", secret);
  return json.FormatLine();
}

std::string FormatJson(const v1::Follow& follow) {
  JsonObject json;
  AddCommonFields("follow", follow, json);
  json.AddString("hub", follow.hub()).AddBool("declared", follow.declared());
  return json.FormatLine();
}

absl::Status RunWebSubAdd(Session& session, Client& client, const WebSubArguments& arguments) {
  v1::AddWebhookRequest request;
  request.set_subject(arguments.subject);
  request.set_url(arguments.url);
  request.set_secret(arguments.secret);
  request.set_rotate_secret(arguments.rotate_secret);
  if (arguments.secret == "-") {
    request.clear_secret();
    absl::Status read = ForEachInputLine([&](std::string_view line) {
      if (!request.secret().empty()) return MakeUsageError("standard input has more than one line");
      request.set_secret(std::string(line));
      return absl::OkStatus();
    });
    if (!read.ok()) return read;
    if (request.secret().empty()) return MakeUsageError("standard input has no secret");
  }
  request.mutable_headers()->Add(arguments.headers.begin(), arguments.headers.end());
  request.set_concurrency(arguments.concurrency);
  const auto added = CallAdmin<v1::AddWebhookResponse>(client, "AddWebhook", request);
  if (!added.ok()) return added.status();
  if (session.json()) {
    session.output().Print(FormatJson(added->callback(), added->secret()));
    return absl::OkStatus();
  }
  TableRows rows = {{"Id", added->callback().id()}};
  if (!added->secret().empty()) rows.push_back({"Secret", added->secret()});
  session.output().Print(FormatTable(rows));
  return absl::OkStatus();
}

absl::Status RunWebSubFollow(Session& session, Client& client, const WebSubArguments& arguments) {
  v1::CreateFollowRequest request;
  v1::FollowConfig& config = *request.mutable_config();
  config.set_url(arguments.url);
  config.set_subject(arguments.subject);
  config.set_hub(arguments.hub);
  config.set_topic(arguments.topic);
  config.mutable_headers()->Add(arguments.headers.begin(), arguments.headers.end());
  config.set_poll(arguments.poll);
  if (arguments.interval) *config.mutable_poll_interval() = client::ToProto(*arguments.interval);
  const auto created = CallAdmin<v1::CreateFollowResponse>(client, "CreateFollow", request);
  if (!created.ok()) return created.status();
  const v1::Follow& follow = created->follow();
  session.output().Print(session.json() ? FormatJson(follow) : FormatTable({{"Id", follow.id()}}));
  if (!session.json()) PrintStatus("`subgate websub list` shows its state");
  return absl::OkStatus();
}

absl::Status RunWebSubList(Session& session, Client& client, const WebSubArguments&) {
  TableRows rows = {GetWebSubHeadings()};
  std::string lines;
  absl::Status status = client::ForEachPage<v1::ListCallbacksResponse>(
      client, "ListCallbacks", v1::ListCallbacksRequest(), [&](const auto& page) {
        for (const v1::Callback& callback : page.callbacks()) {
          lines += FormatJson(callback);
          rows.push_back(ToTableRow(callback));
        }
        return true;
      });
  if (!status.ok()) return status;
  status = client::ForEachPage<v1::ListFollowsResponse>(
      client, "ListFollows", v1::ListFollowsRequest(), [&](const auto& page) {
        for (const v1::Follow& follow : page.follows()) {
          lines += FormatJson(follow);
          rows.push_back(ToTableRow(follow));
        }
        return true;
      });
  if (!status.ok()) return status;
  if (lines.empty() && !session.json()) PrintStatus("No callbacks, webhooks or follows");
  if (!lines.empty()) session.output().Print(session.json() ? lines : FormatTable(rows));
  return absl::OkStatus();
}

template <typename Request, typename Response>
absl::Status DeleteById(Client& client, const char* method, const std::string& id) {
  Request request;
  request.set_id(id);
  return CallAdmin<Response>(client, method, request).status();
}

absl::Status RunWebSubRemove(Session&, Client& client, const WebSubArguments& arguments) {
  const std::string& id = arguments.id;
  absl::Status status = id.starts_with("follow-")
                            ? DeleteById<v1::DeleteFollowRequest, v1::DeleteFollowResponse>(
                                  client, "DeleteFollow", id)
                            : DeleteById<v1::DeleteCallbackRequest, v1::DeleteCallbackResponse>(
                                  client, "DeleteCallback", id);
  if (status.ok()) PrintStatus("Removed " + id);
  return status;
}

}  // namespace

void AddWebSub(Command& root) {
  const auto arguments = std::make_shared<WebSubArguments>();
  Command websub =
      root.AddSubcommand("websub", "Manage webhooks, WebSub subscribers and followed URLs");
  const auto declare = [&](const char* names, const char* help, WebSubAction action) {
    Command command = websub.AddSubcommand(names, help);
    command.SetAction([arguments, action](Session& session) {
      const auto client = session.Connect();
      return client.ok() ? action(session, **client, *arguments) : client.status();
    });
    return command;
  };

  Command add = declare("add", "POST a subject's messages to a URL, signed", RunWebSubAdd);
  add.AddPositional("SUBJECT", arguments->subject, "A subject or pattern").Required();
  add.AddPositional("URL", arguments->url, "The URL to POST to").Required();
  add.AddOption("-H,--header", "NAME:VALUE", arguments->headers, "Send this header with each POST");
  const Argument secret = add.AddOption(
      "--secret", "SECRET", arguments->secret,
      "The signing key, or - to read it from standard input; by default a random one");
  add.AddFlag("--rotate-secret", arguments->rotate_secret,
              "Replace the secret with a new random one")
      .Excludes(secret);
  add.AddOption("--concurrency", "N", arguments->concurrency,
                "Concurrent POSTs; above 1, only messages that share a key stay in order")
      .Positive();

  Command follow =
      declare("follow", "Publish a URL's updates, from its hub or by polling", RunWebSubFollow);
  follow.AddPositional("URL", arguments->url, "A feed, a page or an API").Required();
  follow.AddPositional("SUBJECT", arguments->subject, "The subject to publish to").Required();
  follow.AddOption("-H,--header", "NAME:VALUE", arguments->headers,
                   "Send this header with each fetch");
  const Argument hub =
      follow.AddOption("--hub", "URL", arguments->hub, "Use this hub, and skip discovery");
  follow.AddOption("--topic", "TOPIC", arguments->topic, "The hub.topic to subscribe to");
  follow.AddFlag("--poll", arguments->poll, "Poll even if the URL advertises a hub").Excludes(hub);
  follow.AddOption("--interval", "DURATION", arguments->interval,
                   "The time between polls; by default 1m");

  declare("list,ls", "List callbacks and follows with state, lease, backlog and last error",
          RunWebSubList);
  declare("remove,rm", "Remove a webhook, a subscriber or a follow", RunWebSubRemove)
      .AddPositional("ID", arguments->id, "The id that `websub list` shows")
      .Required();
}

}  // namespace subgate::cli
