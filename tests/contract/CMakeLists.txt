file(GLOB sources CONFIGURE_DEPENDS fixture.cc *_test.cc)
add_library(contract_cases OBJECT ${sources})
target_link_libraries(contract_cases PUBLIC subgate_embedded subgate_nats GTest::gmock)
subgate_set_test_options(contract_cases)

subgate_add_test(contract_embedded SOURCES embedded_backend.cc LINK contract_cases)
subgate_add_test(contract_nats SOURCES nats_backend.cc LINK contract_cases LABELS external)
