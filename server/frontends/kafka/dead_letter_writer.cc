#include "server/frontends/kafka/dead_letter_writer.h"

#include <future>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "server/net/url.h"
#include "server/util/status_macros.h"
#include "wire/error.h"
#include "wire/subject.h"
#include "wire/text.h"

namespace subgate::bridges::kafka {
namespace {

constexpr absl::Duration kStoreTimeout = absl::Seconds(30);
constexpr int kMaxEventsInFlight = 1000;
constexpr size_t kEventDequeueBytes = 256 << 10;

}  // namespace

DeadLetterWriter::DeadLetterWriter(Worker& worker)
    : worker_(worker),
      broker_(worker.bridge().context().broker),
      // A topic name cannot contain a colon, so this is never the default name of a sink's durable.
      durable_name_(worker.bridge().options().GetName() + ":dead-letters"),
      subject_(absl::StrCat(wire::ToAbsl(wire::kEventsToken), ".rejected_record.",
                            http::PercentEncode(worker.bridge().options().GetName(), "-_"))) {}

absl::Status DeadLetterWriter::Open() {
  const absl::Status status = broker_.durables().Get(durable_name_).status();
  if (wire::HasReason(status, wire::Reason::kDurableNotFound)) return absl::OkStatus();
  return status.ok() ? Subscribe() : status;
}

absl::Status DeadLetterWriter::Subscribe() {
  auto subscription = broker_.Subscribe({.durable = durable_name_,
                                         .max_in_flight = kMaxEventsInFlight,
                                         .peer = "bridge " + worker_.bridge().options().GetName()},
                                        worker_.waker());
  SUBGATE_RETURN_IF_ERROR(subscription.status());
  subscription_ = *std::move(subscription);
  return absl::OkStatus();
}

void DeadLetterWriter::Add(std::string_view record_id, const absl::Status& error) {
  const std::string reason = absl::StrCat(wire::ToAbsl(record_id), ": ", error.message());
  wire::AppendRecord({.subject = subject_, .data = reason, .id = record_id}, buffered_records_);
}

absl::Status DeadLetterWriter::Flush() {
  if (subscription_ != nullptr) RejectDeliveredEvents();
  if (buffered_records_.empty()) return absl::OkStatus();
  absl::Status status = PublishBufferedEvents();
  if (status.ok()) return status;
  return wire::WithPrefix("cannot store dead letters in " + wire::Quote(durable_name_) + ": ",
                          status);
}

absl::Status DeadLetterWriter::PublishBufferedEvents() {
  if (subscription_ == nullptr) {
    // It conflicts if the user has changed the durable's settings, which then stay.
    const absl::Status created =
        broker_.durables().Create({.name = durable_name_, .patterns = {subject_}}).status();
    if (!wire::HasReason(created, wire::Reason::kDurableConflict)) SUBGATE_RETURN_IF_ERROR(created);
    SUBGATE_RETURN_IF_ERROR(Subscribe());
  }
  Bytes records = Bytes::Copy(buffered_records_, worker_.bridge().context().environment.memory);
  buffered_records_.clear();
  const auto promise = std::make_shared<std::promise<absl::Status>>();
  std::future<absl::Status> stored = promise->get_future();
  broker_.Publish(Batch::FromValidatedRecords(std::move(records)),
                  {.require = Requirement::kStorage, .publisher = &publisher_state_},
                  [promise](const absl::StatusOr<PublishResult>& result) {
                    promise->set_value(result.status());
                  });
  if (worker_.WaitForFuture(stored, kStoreTimeout)) return stored.get();
  return absl::DeadlineExceededError("the publish timed out");
}

void DeadLetterWriter::RejectDeliveredEvents() {
  const Delivery delivery = subscription_->Dequeue(kEventDequeueBytes);
  if (!delivery.end.ok()) subscription_ = nullptr;
  if (!delivery.empty()) worker_.waker()();
  std::vector<AckChange> rejections;
  for (const Bytes& records : delivery.records) {
    wire::ForEachRecord(records.view(), [&](const wire::MessageView& event) {
      rejections.push_back(
          {.ack_id = event.ack_id(), .action = AckChange::Action::kReject, .reason = event.data()});
    });
  }
  if (!rejections.empty()) broker_.durables().Ack(rejections, nullptr);
}

}  // namespace subgate::bridges::kafka
