// An embedded backend with a temporary data directory and a simulated clock, for the unit tests of
// code that uses a Broker.
#pragma once

#include <cstdlib>
#include <filesystem>
#include <memory>
#include <string>

#include "server/backends/embedded/embedded_broker.h"
#include "server/util/check.h"
#include "tests/support/simulated_clock.h"

namespace subgate::testing {

class TemporaryBroker {
 public:
  TemporaryBroker() {
    SUBGATE_CHECK(mkdtemp(directory_.data()) != nullptr);
    BackendOptions options;
    options.data_dir = directory_ + "/data";
    broker_ = OpenEmbeddedBroker(options, environment_).value();
  }
  ~TemporaryBroker() {
    broker_.reset();
    std::filesystem::remove_all(directory_);
  }

  Broker& broker() { return *broker_; }
  SimulatedClock& clock() { return clock_; }
  const Environment& environment() const { return environment_; }

 private:
  std::string directory_ = std::filesystem::temp_directory_path() / "subgate-test-XXXXXX";
  MemoryBudget memory_{size_t{64} << 20};
  metrics::Registry metrics_;
  SimulatedClock clock_;
  const Environment environment_{clock_, memory_, metrics_, {}};
  std::unique_ptr<Broker> broker_;
};

}  // namespace subgate::testing
