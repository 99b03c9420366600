// subgate sub
#include <memory>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "client/cli/message_format.h"

namespace subgate::cli {
namespace {

struct SubArguments {
  std::vector<std::string> subjects;
  std::string queue;
  std::optional<std::string> durable;
  int max_in_flight = 0;
  int64_t count = 0;
  MessageStyle style;
};

absl::StatusOr<client::Subscription> SubscribeLive(Session& session, client::Client& client,
                                                   const SubArguments& arguments,
                                                   MessageFormatter& formatter) {
  return client.Subscribe(
      {.subjects = arguments.subjects,
       .queue_group = arguments.queue,
       // A terminal must not apply backpressure to publishers, except in a queue group, where no
       // other member would receive the dropped messages.
       .drop_oldest = session.output().terminal() && arguments.queue.empty(),
       .max_messages = arguments.count,
       .on_gap = [](const client::Gap& gap) { PrintStatus("Gap: " + gap.description); }},
      [&](const client::Message& message) { session.output().Print(formatter.Format(message)); });
}

absl::StatusOr<client::Subscription> ConsumeDurable(Session& session, client::Client& client,
                                                    const SubArguments& arguments,
                                                    MessageFormatter& formatter) {
  return client.Consume({.durable = *arguments.durable,
                         .subjects = arguments.subjects,
                         .max_in_flight = arguments.max_in_flight,
                         .max_messages = arguments.count},
                        [&](const client::Message& message) {
                          return session.output().PrintNow(formatter.Format(message))
                                     ? client::Verdict::Ack()
                                     : client::Verdict::Stop();
                        });
}

absl::Status RunSub(Session& session, const SubArguments& arguments) {
  if (arguments.subjects.empty() && !arguments.durable) {
    return MakeUsageError(
        "specify a SUBJECT, or --durable with the name of a durable subscription");
  }
  const auto client = session.Connect();
  if (!client.ok()) return client.status();
  session.EnableGracefulStop();
  MessageFormatter formatter(session, arguments.style);
  absl::StatusOr<client::Subscription> subscription =
      (arguments.durable ? ConsumeDurable : SubscribeLive)(session, **client, arguments, formatter);
  if (!subscription.ok()) return subscription.status();
  PrintStatus(absl::StrCat("Subscribing", arguments.subjects.empty() ? "" : " on ",
                           absl::StrJoin(arguments.subjects, ", "),
                           arguments.queue.empty() ? "" : " in queue group " + arguments.queue,
                           arguments.durable ? " as durable " + *arguments.durable : ""));
  return session.WaitForSubscription(*subscription);
}

}  // namespace

void AddSub(Command& root) {
  const auto arguments = std::make_shared<SubArguments>();
  Command command = root.AddSubcommand("sub,subscribe", "Subscribe and print messages");
  command.AddPositional("SUBJECT", arguments->subjects,
                        "* matches one token, and a final > matches one or more");
  const Argument queue =
      command.AddOption("--queue", "NAME", arguments->queue,
                        "Join this queue group, whose members share the messages");
  const Argument durable =
      command
          .AddOption("--durable", "NAME", arguments->durable,
                     "Consume this durable subscription, acknowledging each printed message")
          .Excludes(queue);
  command
      .AddOption("--max-in-flight", "N", arguments->max_in_flight,
                 "The maximum number of unacknowledged messages")
      .Needs(durable);
  command.AddOption("--count", "N", arguments->count, "Exit after this many messages");
  arguments->style.Declare(command);
  command.SetAction([arguments](Session& session) { return RunSub(session, *arguments); });
}

}  // namespace subgate::cli
