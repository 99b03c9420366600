#include "server/frontends/grpc/call_registry.h"

#include <memory>
#include <utility>

#include "server/frontends/grpc/call.h"
#include "server/util/check.h"

namespace subgate {
namespace {

// The number of Call objects that wait for each method. Newer versions of gRPC cancel incoming
// calls once many of them have no waiting request.
constexpr int kAcceptBacklog = 64;

}  // namespace

void CallRegistry::RegisterMethods(std::vector<Method> methods, grpc::ServerBuilder& builder) {
  SUBGATE_CHECK(loop_ == nullptr);
  for (Method& method : methods) {
    methods_.emplace_back(std::move(method), *this, frontend_.environment.metrics);
    builder.RegisterService(&methods_.back());
  }
}

std::set<std::string> CallRegistry::GetServiceNames() const {
  std::set<std::string> names;
  for (const MethodState& state : methods_) names.insert(state.method().service_name);
  return names;
}

void CallRegistry::StartAccepting(CompletionQueueLoop& loop) {
  loop_ = &loop;
  for (MethodState& method : methods_) {
    for (int i = 0; i < kAcceptBacklog; ++i) AcceptNextCall(method);
  }
}

void CallRegistry::StopAccepting() {
  const Lock lock(mutex_);
  accepting_ = false;
}

void CallRegistry::WaitUntilEmpty() {
  const Lock lock(mutex_);
  while (call_object_count_ > 0) became_empty_.wait(mutex_);
}

void CallRegistry::WakeOpenCalls() {
  std::vector<std::shared_ptr<Call>> calls;
  {
    const Lock lock(mutex_);
    for (Call* const call : open_calls_) calls.push_back(call->shared_from_this());
  }
  for (const std::shared_ptr<Call>& call : calls) call->Wake();
}

int CallRegistry::CountOpenCalls(MethodRole role) const {
  int count = 0;
  for (const MethodState& state : methods_) {
    if (state.method().role == role) count += state.open_call_count();
  }
  return count;
}

void CallRegistry::AcceptNextCall(MethodState& method) {
  {
    const Lock lock(mutex_);
    if (!accepting_) return;
    ++call_object_count_;
  }
  method.method().create_call(method)->StartAccepting();
}

void CallRegistry::OnCallOpened(Call& call) {
  const Lock lock(mutex_);
  open_calls_.insert(&call);
}

void CallRegistry::OnCallClosed(Call& call) {
  const Lock lock(mutex_);
  open_calls_.erase(&call);
}

void CallRegistry::OnCallDestroyed() {
  const Lock lock(mutex_);
  SUBGATE_DCHECK(call_object_count_ > 0);
  --call_object_count_;
  if (call_object_count_ == 0) became_empty_.notify_all();
}

}  // namespace subgate
