// subgate reply
#include <memory>

#include "absl/strings/str_cat.h"
#include "client/cli/message_format.h"
#include "client/cli/shell.h"
#include "client/cli/template.h"

namespace subgate::cli {
namespace {

struct ReplyArguments {
  std::string subject;
  std::string body = "{{Request}}";
  bool echo = false;
  std::optional<std::string> command;
  absl::Duration timeout = absl::Seconds(30);
  std::string queue = client::kResponderGroup;
  bool no_queue = false;
  int64_t count = 0;
  absl::Duration sleep;
  MessageStyle style;
};

absl::Status RunReply(Session& session, const ReplyArguments& arguments) {
  absl::StatusOr<Template> body = Template::Parse(arguments.body, /*in_reply=*/true);
  if (!body.ok()) return body.status();
  const auto client = session.Connect();
  if (!client.ok()) return client.status();
  session.EnableGracefulStop();

  MessageFormatter formatter(session, arguments.style);
  int64_t count = 0;
  const auto handle_request = [&](const client::Message& request) -> absl::StatusOr<std::string> {
    session.output().Print(formatter.Format(request));
    if (arguments.sleep > absl::ZeroDuration()) session.Sleep(arguments.sleep);
    ++count;
    if (!arguments.command) return std::string(body->Expand(count, request.data()));
    absl::StatusOr<std::string> output =
        RunShellCommand(*arguments.command, request, arguments.timeout);
    if (!output.ok()) PrintStatus("subgate: " + std::string(output.status().message()));
    return output;
  };
  const std::string queue = arguments.no_queue ? "" : arguments.queue;
  absl::StatusOr<client::Subscription> subscription = (*client)->Respond(
      {.subjects = {arguments.subject}, .queue_group = queue, .max_messages = arguments.count},
      handle_request);
  if (!subscription.ok()) return subscription.status();
  PrintStatus(absl::StrCat("Listening on ", arguments.subject,
                           queue.empty() ? "" : " in queue group ", queue));
  return session.WaitForSubscription(*subscription);
}

}  // namespace

void AddReply(Command& root) {
  const auto arguments = std::make_shared<ReplyArguments>();
  Command command = root.AddSubcommand("reply", "Reply to requests and print them");
  command.AddPositional("SUBJECT", arguments->subject, "A subject or a pattern").Required();
  const Argument body = command.AddPositional(
      "BODY", arguments->body, "May contain {{Request}}, {{Count}} and other placeholders");
  const Argument echo =
      command.AddFlag("--echo", arguments->echo, "Reply with the request's data; the default")
          .Excludes(body);
  const Argument shell = command
                             .AddOption("--command", "COMMAND", arguments->command,
                                        "Reply with the output of this shell command, which reads "
                                        "the request from standard input")
                             .Excludes(body)
                             .Excludes(echo);
  command
      .AddOption("--timeout", "DURATION", arguments->timeout,
                 "Kill the command after this long; default 30s")
      .Positive()
      .Needs(shell);
  const Argument queue = command.AddOption(
      "--queue", "NAME", arguments->queue,
      "The queue group; one member receives each request; default " + arguments->queue);
  command
      .AddFlag("--no-queue", arguments->no_queue, "Reply to every request, outside any queue group")
      .Excludes(queue);
  command.AddOption("--count", "N", arguments->count, "Exit after this many requests");
  command.AddOption("--sleep", "DURATION", arguments->sleep, "The delay before each reply");
  arguments->style.Declare(command);
  command.SetAction([arguments](Session& session) { return RunReply(session, *arguments); });
}

}  // namespace subgate::cli
