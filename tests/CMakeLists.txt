find_package(GTest REQUIRED)
include(GoogleTest)

# Optimizing the tests takes longer than running them, so they have their own precompiled headers.
file(CONFIGURE OUTPUT precompiled_headers.cc CONTENT "")
add_library(test_precompiled_headers OBJECT ${CMAKE_CURRENT_BINARY_DIR}/precompiled_headers.cc)
target_link_libraries(test_precompiled_headers PRIVATE absl::statusor GTest::gmock)
target_compile_options(test_precompiled_headers PRIVATE -O0)
get_target_property(headers subgate_precompiled_headers PRECOMPILE_HEADERS)
target_precompile_headers(test_precompiled_headers PRIVATE ${headers} <gmock/gmock.h>)

function(subgate_set_test_options target)
  target_include_directories(${target} PRIVATE ${PROJECT_SOURCE_DIR})
  target_compile_options(${target} PRIVATE -O0)
  target_precompile_headers(${target} REUSE_FROM test_precompiled_headers)
endfunction()

# Defines the test program NAME_test and registers each of its cases with CTest.
#   SOURCES  Glob patterns. The default is the *.cc files of the current directory.
#   LINK     Libraries.
#   LABELS   CTest labels: `external` if it needs a program that only `scripts/test --all` installs,
#            and `grpc` if it starts gRPC, which ThreadSanitizer cannot follow.
function(subgate_add_test name)
  cmake_parse_arguments(ARG "" "" "SOURCES;LINK;LABELS" ${ARGN})
  if(SUBGATE_SANITIZE STREQUAL thread AND grpc IN_LIST ARG_LABELS)
    return()
  endif()
  if(NOT ARG_SOURCES)
    set(ARG_SOURCES *.cc)
  endif()
  file(GLOB sources CONFIGURE_DEPENDS ${ARG_SOURCES})
  add_executable(${name}_test ${sources})
  target_link_libraries(${name}_test PRIVATE ${ARG_LINK} GTest::gmock_main)
  subgate_set_test_options(${name}_test)
  if(grpc IN_LIST ARG_LABELS)
    # gRPC adds -pthread, which makes the precompiled header unusable.
    set_target_properties(${name}_test PROPERTIES DISABLE_PRECOMPILE_HEADERS ON)
  endif()
  # Each program has one CTest label, which joins its name and LABELS. CTest selects labels by
  # regular expression.
  list(JOIN ARG_LABELS "," labels)
  gtest_discover_tests(${name}_test TEST_PREFIX ${name}. DISCOVERY_MODE PRE_TEST
                       DISCOVERY_TIMEOUT 60 NO_PRETTY_VALUES
                       PROPERTIES TIMEOUT 600 LABELS ${name},${labels})
endfunction()

add_subdirectory(unit)
add_subdirectory(contract)
if(NOT SUBGATE_SANITIZE STREQUAL thread)
  add_subdirectory(e2e/client)
endif()
add_subdirectory(fuzz)
add_subdirectory(benchmarks)
