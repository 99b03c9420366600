// The RPC methods of the server. They are registered with gRPC directly, without generated service
// classes, and receive and send encoded messages.
#pragma once

#include <grpcpp/impl/service_type.h>
#include <grpcpp/server_context.h>
#include <grpcpp/support/byte_buffer.h>

#include <array>
#include <atomic>
#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "server/metrics/registry.h"

namespace subgate {

class Call;
class CallRegistry;
class MethodState;

constexpr char kPubSubServiceName[] = "subgate.v1.PubSubService";
constexpr char kAdminServiceName[] = "subgate.v1.AdminService";

enum class MethodType : uint8_t { kUnary, kServerStream, kBidiStream };

// Determines whether a method requires authentication (all but kHealth and kReflection), whether it
// has grpc_server_* metrics (all but kAdmin and kReflection), and when a drain waits for its calls.
enum class MethodRole : uint8_t { kSender, kSubscriber, kAdmin, kHealth, kReflection };

struct Method {
  const char* service_name;
  const char* name;
  MethodType type;
  MethodRole role;
  std::function<std::shared_ptr<Call>(MethodState&)> create_call;
};

// Describes a method whose calls are instances of `CallType`.
template <typename CallType>
Method MakeMethod(const char* service_name, const char* name, MethodRole role) {
  return {service_name, name, CallType::kMethodType, role,
          [](MethodState& state) { return std::make_shared<CallType>(state); }};
}

// Each is defined in the file that implements its calls.
std::vector<Method> GetPublishMethods();
std::vector<Method> GetSubscribeMethods();
std::vector<Method> GetRequestMethods();
std::vector<Method> GetAckMethods();
std::vector<Method> GetHealthMethods();
std::vector<Method> GetReflectionMethods();

// One method as an asynchronous gRPC service, with its count of open calls and its metrics.
// Thread-safe.
class MethodState final : public grpc::Service {
 public:
  MethodState(Method method, CallRegistry& registry, metrics::Registry& metrics);

  const Method& method() const { return method_; }
  CallRegistry& registry() const { return registry_; }
  int open_call_count() const { return open_call_count_; }

  // Asks gRPC for the next call, which completes `tag` on `queue`. `request` receives the request,
  // and is null for a bidirectional stream.
  void RequestCall(grpc::ServerContext& context, grpc::ByteBuffer* request,
                   grpc::internal::ServerAsyncStreamingInterface& stream,
                   grpc::ServerCompletionQueue* queue, void* tag);

  // Returns the number of open calls, including the new one.
  int RecordCallStart();
  void RecordCallEnd(absl::StatusCode code, absl::Duration duration);

 private:
  static constexpr size_t kStatusCodeCount = 17;

  void AddMetrics(metrics::Registry& metrics);

  const Method method_;
  const std::string path_;  // gRPC keeps a pointer to it.
  CallRegistry& registry_;
  std::atomic<int> open_call_count_ = 0;
  // All null for a method without metrics.
  metrics::Counter* started_calls_ = nullptr;
  std::array<metrics::Counter*, kStatusCodeCount> ended_calls_by_code_ = {};
  metrics::Histogram* call_duration_ = nullptr;
};

}  // namespace subgate
