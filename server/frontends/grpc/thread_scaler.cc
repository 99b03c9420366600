#include "server/frontends/grpc/thread_scaler.h"

namespace subgate {
namespace {

constexpr double kScaleUpLoad = 0.9;
constexpr double kScaleDownLoad = 0.6;

}  // namespace

void ThreadScaler::ReportLoad(int thread_index, double load) {
  const Lock lock(mutex_);
  if (load >= kScaleUpLoad && active_count() < max_count_) {
    ++active_count_;
    changed_.notify_all();
  } else if (load < kScaleDownLoad && thread_index > 0 && thread_index == active_count() - 1) {
    --active_count_;
  }
}

bool ThreadScaler::WaitUntilActive(int thread_index) {
  const Lock lock(mutex_);
  while (thread_index >= active_count() && !shut_down_) changed_.wait(mutex_);
  return thread_index < active_count();
}

void ThreadScaler::Shutdown() {
  const Lock lock(mutex_);
  shut_down_ = true;
  changed_.notify_all();
}

}  // namespace subgate
