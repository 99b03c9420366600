// Runs the contract suite on the NATS backend.
#include "tests/contract/fixture.h"

namespace subgate::testing {
namespace {

constexpr Backend kBackend = {.name = "Nats", .on_nats = true};

INSTANTIATE_TEST_SUITE_P(Nats, Contract, ::testing::Values(kBackend));
INSTANTIATE_TEST_SUITE_P(Nats, UnpacedContract, ::testing::Values(kBackend));
INSTANTIATE_TEST_SUITE_P(Nats, UncountedContract, ::testing::Values(kBackend));
GTEST_ALLOW_UNINSTANTIATED_PARAMETERIZED_TEST(PacingContract);
GTEST_ALLOW_UNINSTANTIATED_PARAMETERIZED_TEST(CountingContract);

}  // namespace
}  // namespace subgate::testing
