// Runs the contract suite on the embedded backend.
#include "tests/contract/fixture.h"

namespace subgate::testing {
namespace {

constexpr Backend kBackend = {.name = "Embedded", .on_nats = false};

INSTANTIATE_TEST_SUITE_P(Embedded, Contract, ::testing::Values(kBackend));
INSTANTIATE_TEST_SUITE_P(Embedded, PacingContract, ::testing::Values(kBackend));
INSTANTIATE_TEST_SUITE_P(Embedded, CountingContract, ::testing::Values(kBackend));
GTEST_ALLOW_UNINSTANTIATED_PARAMETERIZED_TEST(UnpacedContract);
GTEST_ALLOW_UNINSTANTIATED_PARAMETERIZED_TEST(UncountedContract);

}  // namespace
}  // namespace subgate::testing
