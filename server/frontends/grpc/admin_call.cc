#include "server/frontends/grpc/admin_call.h"

#include <memory>
#include <utility>

#include "absl/strings/str_cat.h"
#include "server/frontends/grpc/unary_call.h"
#include "server/util/status_macros.h"

namespace subgate {
namespace {

// What a queued call counts as, in addition to its request.
constexpr size_t kAdminCallOverheadBytes = size_t{8} << 10;
// A call whose response is unread for this long is cancelled, which frees its slot.
constexpr absl::Duration kAdminResponseTimeout = absl::Seconds(30);

class AdminCall final : public UnaryCall {
 public:
  AdminCall(MethodState& method, const AdminHandler& handler, AdminScheduler& scheduler)
      : UnaryCall(method), handler_(handler), scheduler_(scheduler) {}
  ~AdminCall() override { clock().Cancel(response_timer_); }

 private:
  absl::Status HandleRequest(Bytes request) override {
    SUBGATE_RETURN_IF_ERROR(frontend().drain.CheckBefore(DrainPhase::kClosing));
    // A proxy's connection can carry several identities.
    const std::string client_key = absl::StrCat(context().peer(), " ", principal()->name());
    const size_t bytes = request.size() + kAdminCallOverheadBytes;
    // The task does not keep the call alive while the handler blocks.
    auto task = [weak_self = GetWeakPtr(this), &handler = handler_, principal = principal(),
                 request = std::move(request)](ScopedHandle slot) {
      if (weak_self.expired()) return;  // It was cancelled while it was queued.
      absl::StatusOr<std::string> response = handler(*principal, request.view());
      if (const auto self = weak_self.lock()) self->OnDone(std::move(response), std::move(slot));
    };
    return scheduler_.Submit(client_key, bytes, std::move(task));
  }

  void OnDone(absl::StatusOr<std::string> response, ScopedHandle slot) {
    slot_ = std::move(slot);
    response_timer_ = clock().After(kAdminResponseTimeout, [weak_self = GetWeakPtr(this)] {
      if (const auto self = weak_self.lock()) self->Cancel();
    });
    SendResponse(std::move(response));
  }

  const AdminHandler& handler_;
  AdminScheduler& scheduler_;
  // Only OnDone() and the destructor use these two.
  ScopedHandle slot_;
  Clock::Timer response_timer_;
};

}  // namespace

Method MakeAdminMethod(const char* name, AdminHandler handler, AdminScheduler& scheduler) {
  return {kAdminServiceName, name, AdminCall::kMethodType, MethodRole::kAdmin,
          [handler = std::move(handler), &scheduler](MethodState& method) {
            return std::make_shared<AdminCall>(method, handler, scheduler);
          }};
}

}  // namespace subgate
