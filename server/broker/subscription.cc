#include "server/broker/subscription.h"

#include "absl/strings/str_cat.h"
#include "wire/error.h"
#include "wire/subject.h"

namespace subgate {

absl::Status CheckSubscribeOptions(const SubscribeOptions& options, const Limits& limits) {
  const auto make_error = [](const char* text) {
    return wire::Error(wire::Reason::kInvalidArgument, text);
  };
  if (options.patterns.size() > limits.max_patterns) {
    return wire::Error(wire::Reason::kLimitReached,
                       absl::StrCat("the subscription has ", options.patterns.size(),
                                    " subjects and the limit is ", limits.max_patterns,
                                    "; use wildcards or more subscriptions"));
  }
  for (const std::string& pattern : options.patterns) {
    if (absl::Status status = wire::CheckPattern(pattern); !status.ok()) return status;
  }
  if (options.durable.empty()) {
    if (options.patterns.empty())
      return make_error("subjects is empty; specify at least one subject");
    if (options.max_in_flight != 0) {
      return make_error(
          "max_in_flight applies only to durable subscriptions; set durable, or omit "
          "max_in_flight");
    }
    return options.queue_group.empty() ? absl::OkStatus()
                                       : wire::CheckName("queue group", options.queue_group);
  }
  if (!options.queue_group.empty()) {
    return make_error(
        "the consumers of a durable already share its messages; omit the queue group");
  }
  if (options.drop_oldest) {
    return make_error(
        "overflow applies only to live subscriptions; set the durable's when_full instead");
  }
  if (options.max_in_flight < 0) return make_error("max_in_flight is negative; use 0 or more");
  return wire::CheckName("durable", options.durable);
}

}  // namespace subgate
