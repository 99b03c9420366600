#include "server/frontends/grpc/admin_service.h"

#include <algorithm>
#include <span>
#include <string>
#include <utility>

#include "absl/strings/numbers.h"
#include "server/broker/proto_conversion.h"
#include "server/frontends/grpc/admin_call.h"
#include "server/frontends/grpc/request_parsing.h"
#include "server/util/status_macros.h"
#include "subgate/v1/admin.pb.h"
#include "wire/text.h"

namespace subgate {
namespace {

constexpr size_t kDefaultPageSize = 100;
constexpr size_t kMaxPageSize = 1000;
// Keeps a page below the receive limit of default stubs, however many subjects its durables have.
constexpr size_t kMaxPageBytes = size_t{1} << 20;

absl::Status CheckConfigEnums(const v1::DurableConfig& fields) {
  if (v1::WhenFull_IsValid(fields.when_full())) return absl::OkStatus();
  return MakeUnknownEnumError("when_full", fields.when_full());
}

// Copies the fields that are set in `fields` to `config`.
void MergeConfig(const v1::DurableConfig& fields, DurableConfig& config) {
  config.name = fields.name();
  if (!fields.subjects().empty()) {
    config.patterns = {fields.subjects().begin(), fields.subjects().end()};
  }
  if (fields.has_ack_wait()) config.ack_wait = ToDuration(fields.ack_wait());
  if (fields.has_max_attempts()) config.max_attempts = fields.max_attempts();
  if (fields.has_min_backoff()) config.min_backoff = ToDuration(fields.min_backoff());
  if (fields.has_max_backoff()) config.max_backoff = ToDuration(fields.max_backoff());
  if (fields.has_max_backlog_bytes()) config.max_backlog_bytes = fields.max_backlog_bytes();
  if (fields.when_full() != v1::WHEN_FULL_UNSPECIFIED) {
    config.drop_oldest = fields.when_full() == v1::WHEN_FULL_DROP_OLDEST;
  }
  if (fields.has_retention()) config.retention = ToDuration(fields.retention());
  if (fields.has_ordered()) config.ordered = fields.ordered();
  if (fields.has_owner()) config.owner = fields.owner();
}

absl::Status SetResponseDurable(const absl::StatusOr<DurableInfo>& info, auto& response) {
  if (info.ok()) Describe(*info, *response.mutable_durable());
  return info.status();
}

absl::Status SetResponseCount(const absl::StatusOr<int64_t>& count, auto& response) {
  response.set_count(count.value_or(0));
  return count.status();
}

absl::StatusOr<size_t> ResolvePageSize(int32_t page_size) {
  if (page_size < 0)
    return MakeInvalidArgumentError("page_size is negative; use 0 for the default");
  return page_size == 0 ? kDefaultPageSize : std::min<size_t>(page_size, kMaxPageSize);
}

absl::StatusOr<absl::Time> ParseSeekTarget(const v1::SeekDurableRequest& request, absl::Time now) {
  if (request.start()) return absl::InfinitePast();
  if (request.end()) return absl::InfiniteFuture();
  if (!request.has_time()) {
    return MakeInvalidArgumentError("the seek has no target; set time, start or end");
  }
  const absl::Time time =
      absl::FromUnixSeconds(request.time().seconds()) + absl::Nanoseconds(request.time().nanos());
  // A mistyped date must not empty the backlog. One minute allows for clock skew.
  if (time > now + absl::Minutes(1)) {
    return MakeInvalidArgumentError(
        "the time is in the future; to drop the whole backlog, seek to the end");
  }
  return time;
}

std::span<const int64_t> GetSequences(const auto& request) {
  return {request.sequences().data(), static_cast<size_t>(request.sequences_size())};
}

// The handlers below reach the durables through the principal, which authorizes each operation.

absl::Status HandleCreateDurable(Principal& principal, const v1::CreateDurableRequest& request,
                                 v1::CreateDurableResponse& response) {
  SUBGATE_RETURN_IF_ERROR(CheckConfigEnums(request.config()));
  DurableConfig config;
  MergeConfig(request.config(), config);
  return SetResponseDurable(principal.durables().Create(config), response);
}

absl::Status HandleGetDurable(Principal& principal, const v1::GetDurableRequest& request,
                              v1::GetDurableResponse& response) {
  return SetResponseDurable(principal.durables().Get(request.name()), response);
}

// The page token is the last name of the previous page.
absl::Status HandleListDurables(Principal& principal, const v1::ListDurablesRequest& request,
                                v1::ListDurablesResponse& response) {
  const absl::StatusOr<size_t> page_size = ResolvePageSize(request.page_size());
  SUBGATE_RETURN_IF_ERROR(page_size.status());
  const auto infos = principal.durables().List(request.page_token(), *page_size + 1);
  SUBGATE_RETURN_IF_ERROR(infos.status());
  size_t page_bytes = 0;
  for (size_t i = 0; i < infos->size(); ++i) {
    if (i == *page_size || page_bytes > kMaxPageBytes) {
      response.set_next_page_token((*infos)[i - 1].config.name);
      break;
    }
    v1::Durable& durable = *response.add_durables();
    Describe((*infos)[i], durable);
    page_bytes += durable.ByteSizeLong();
  }
  return absl::OkStatus();
}

absl::Status HandleUpdateDurable(Principal& principal, const v1::UpdateDurableRequest& request,
                                 v1::UpdateDurableResponse& response) {
  SUBGATE_RETURN_IF_ERROR(CheckConfigEnums(request.config()));
  const auto edit = [&](DurableConfig& config) { MergeConfig(request.config(), config); };
  return SetResponseDurable(principal.durables().Update(request.config().name(), edit), response);
}

absl::Status HandleDeleteDurable(Principal& principal, const v1::DeleteDurableRequest& request,
                                 v1::DeleteDurableResponse& /*response*/) {
  return principal.durables().Delete(request.name());
}

// The page token is the last sequence of the previous page.
absl::Status HandleListDeadLetters(Principal& principal, const v1::ListDeadLettersRequest& request,
                                   v1::ListDeadLettersResponse& response) {
  const absl::StatusOr<size_t> page_size = ResolvePageSize(request.page_size());
  SUBGATE_RETURN_IF_ERROR(page_size.status());
  int64_t after_sequence = 0;
  if (!request.page_token().empty() && !absl::SimpleAtoi(request.page_token(), &after_sequence)) {
    return MakeInvalidArgumentError(
        absl::StrCat("page_token ", wire::Quote(request.page_token()),
                     " is invalid; pass the previous next_page_token, or omit it"));
  }
  Durables& durables = principal.durables();
  const auto page = durables.ListDeadLetters(request.durable(), after_sequence, *page_size);
  if (!page.ok() || page->empty()) return page.status();
  for (const DeadLetter& letter : *page) {
    v1::DeadLetter& item = *response.add_dead_letters();
    if (!item.mutable_message()->ParseFromString(letter.message)) {
      return wire::Error(wire::Reason::kStorageFailed,
                         absl::StrCat("dead letter ", letter.sequence, " is corrupt; purge it"));
    }
    item.set_reason(letter.reason);
    SetTime(letter.dead_time - absl::UnixEpoch(), item.mutable_dead_time());
  }
  // Pages are also limited in bytes, so a short page is not necessarily the last one.
  const int64_t last_sequence = page->back().sequence;
  const auto next_page = durables.ListDeadLetters(request.durable(), last_sequence, 1);
  SUBGATE_RETURN_IF_ERROR(next_page.status());
  if (!next_page->empty()) response.set_next_page_token(absl::StrCat(last_sequence));
  return absl::OkStatus();
}

absl::Status HandleRequeueDeadLetters(Principal& principal,
                                      const v1::RequeueDeadLettersRequest& request,
                                      v1::RequeueDeadLettersResponse& response) {
  return SetResponseCount(
      principal.durables().RequeueDeadLetters(request.durable(), GetSequences(request)), response);
}

absl::Status HandlePurgeDeadLetters(Principal& principal,
                                    const v1::PurgeDeadLettersRequest& request,
                                    v1::PurgeDeadLettersResponse& response) {
  return SetResponseCount(
      principal.durables().PurgeDeadLetters(request.durable(), GetSequences(request)), response);
}

// Wraps `handle`, which takes a principal, a Request and a Response, with parsing and encoding.
template <typename Request, typename Response, typename Handle>
AdminHandler MakeTypedHandler(Handle handle) {
  return [handle](Principal& principal, std::string_view encoded) -> absl::StatusOr<std::string> {
    Request request;
    SUBGATE_RETURN_IF_ERROR(ParseRequest(encoded, request));
    Response response;
    SUBGATE_RETURN_IF_ERROR(handle(principal, request, response));
    return response.SerializeAsString();
  };
}

template <typename Request, typename Response>
AdminHandler MakeHandler(absl::Status (*handle)(Principal&, const Request&, Response&)) {
  return MakeTypedHandler<Request, Response>(handle);
}

// The WebSub methods require the admin permission.
template <typename Request, typename Response>
AdminHandler MakeHandler(WebSubAdmin& websub,
                         absl::Status (WebSubAdmin::*method)(const Request&, Response&)) {
  return MakeTypedHandler<Request, Response>(
      [&websub, method](Principal& principal, const Request& request, Response& response) {
        SUBGATE_RETURN_IF_ERROR(principal.CheckAdmin());
        return (websub.*method)(request, response);
      });
}

// For the WebSub methods whose Response is empty.
template <typename Response, typename Request>
AdminHandler MakeHandler(WebSubAdmin& websub, absl::Status (WebSubAdmin::*method)(const Request&)) {
  return MakeTypedHandler<Request, Response>(
      [&websub, method](Principal& principal, const Request& request, Response& /*response*/) {
        SUBGATE_RETURN_IF_ERROR(principal.CheckAdmin());
        return (websub.*method)(request);
      });
}

AdminHandler MakeGetStatusHandler(const StatusSource& source) {
  return MakeTypedHandler<v1::GetStatusRequest, v1::GetStatusResponse>(
      [&source](Principal& principal, const auto& /*request*/, auto& response) {
        SUBGATE_RETURN_IF_ERROR(principal.CheckAdmin());
        return source.GetStatus(response);
      });
}

AdminHandler MakeSeekDurableHandler(Clock& clock) {
  return MakeTypedHandler<v1::SeekDurableRequest, v1::SeekDurableResponse>(
      [&clock](Principal& principal, const auto& request, auto& response) {
        const absl::StatusOr<absl::Time> target = ParseSeekTarget(request, clock.WallTime());
        SUBGATE_RETURN_IF_ERROR(target.status());
        return SetResponseDurable(principal.durables().Seek(request.name(), *target), response);
      });
}

}  // namespace

std::vector<Method> GetAdminMethods(const AdminSources& sources, Clock& clock,
                                    AdminScheduler& scheduler) {
  std::vector<Method> methods;
  const auto add_method = [&](const char* name, AdminHandler handler) {
    methods.push_back(MakeAdminMethod(name, std::move(handler), scheduler));
  };
  add_method("GetStatus", MakeGetStatusHandler(sources.status));

  add_method("CreateDurable", MakeHandler(HandleCreateDurable));
  add_method("GetDurable", MakeHandler(HandleGetDurable));
  add_method("ListDurables", MakeHandler(HandleListDurables));
  add_method("UpdateDurable", MakeHandler(HandleUpdateDurable));
  add_method("SeekDurable", MakeSeekDurableHandler(clock));
  add_method("DeleteDurable", MakeHandler(HandleDeleteDurable));
  add_method("ListDeadLetters", MakeHandler(HandleListDeadLetters));
  add_method("RequeueDeadLetters", MakeHandler(HandleRequeueDeadLetters));
  add_method("PurgeDeadLetters", MakeHandler(HandlePurgeDeadLetters));

  WebSubAdmin& websub = sources.websub;
  add_method("AddWebhook", MakeHandler(websub, &WebSubAdmin::AddWebhook));
  add_method("ListCallbacks", MakeHandler(websub, &WebSubAdmin::ListCallbacks));
  add_method("DeleteCallback",
             MakeHandler<v1::DeleteCallbackResponse>(websub, &WebSubAdmin::DeleteCallback));
  add_method("CreateFollow", MakeHandler(websub, &WebSubAdmin::CreateFollow));
  add_method("ListFollows", MakeHandler(websub, &WebSubAdmin::ListFollows));
  add_method("DeleteFollow",
             MakeHandler<v1::DeleteFollowResponse>(websub, &WebSubAdmin::DeleteFollow));
  return methods;
}

}  // namespace subgate
