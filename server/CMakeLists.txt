find_package(prometheus-cpp REQUIRED)
find_package(spdlog REQUIRED)

# Precompiles the library headers that most source files include. Other targets reuse the result,
# so they must be compiled with the same options.
file(CONFIGURE OUTPUT precompiled_headers.cc CONTENT "")
add_library(subgate_precompiled_headers OBJECT ${CMAKE_CURRENT_BINARY_DIR}/precompiled_headers.cc)
target_link_libraries(subgate_precompiled_headers PRIVATE absl::statusor protobuf::libprotobuf)
set(precompiled_headers
  <algorithm> <chrono> <deque> <functional> <future> <list> <map> <memory> <mutex> <set> <thread>
  <absl/container/flat_hash_map.h> <absl/container/flat_hash_set.h> <absl/status/statusor.h>
  <absl/strings/str_cat.h> <absl/strings/str_format.h> <absl/time/time.h>)
target_precompile_headers(subgate_precompiled_headers PRIVATE ${precompiled_headers})

# Their options differ: gRPC adds -pthread, hiredis defines _FILE_OFFSET_BITS, and admin and config
# are compiled with less optimization.
set(libraries_without_precompiled_header admin config grpc redis)

# Defines the library subgate_NAME from the sources in and below the current directory, and links it
# to the remaining arguments.
function(subgate_add_server_library name)
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cc)
  add_library(subgate_${name} STATIC ${sources})
  target_include_directories(subgate_${name} PUBLIC ${PROJECT_SOURCE_DIR})
  target_link_libraries(subgate_${name} PUBLIC ${ARGN})
  if(NOT name IN_LIST libraries_without_precompiled_header)
    target_precompile_headers(subgate_${name} REUSE_FROM subgate_precompiled_headers)
  endif()
endfunction()

add_subdirectory(util)
add_subdirectory(metrics)
add_subdirectory(net)
add_subdirectory(broker)
add_subdirectory(auth)
add_subdirectory(router)
add_subdirectory(durable)
add_subdirectory(backends/embedded)
add_subdirectory(backends/nats)
add_subdirectory(frontends/admin)
add_subdirectory(frontends/bridge)
add_subdirectory(frontends/grpc)
add_subdirectory(frontends/http)
add_subdirectory(config)

option(SUBGATE_WITH_REDIS "Build the bridge to Redis, which needs hiredis" ON)
option(SUBGATE_WITH_KAFKA "Build the bridge to Kafka, which needs librdkafka" ON)
foreach(bridge redis kafka)
  string(TOUPPER SUBGATE_WITH_${bridge} option)
  target_compile_definitions(subgate_config PRIVATE ${option}=$<BOOL:${${option}}>)
  if(${option})
    add_subdirectory(frontends/${bridge})
    target_link_libraries(subgate_config PRIVATE subgate_${bridge})
  endif()
endforeach()

file(GLOB sources CONFIGURE_DEPENDS *.cc)
add_executable(subgate-server ${sources})
target_link_libraries(subgate-server PRIVATE
  subgate_admin subgate_bridge subgate_config subgate_embedded subgate_grpc subgate_http
  subgate_nats absl::synchronization)

# These targets are not on the message path, and compile faster with less optimization.
foreach(target subgate_admin subgate_config subgate_grpc_messages subgate-server)
  target_compile_options(${target} PRIVATE $<$<CONFIG:Release>:-O1>)
endforeach()

add_custom_target(layers COMMAND ${CMAKE_COMMAND} -P ${CMAKE_CURRENT_SOURCE_DIR}/layers.cmake
                  COMMENT "Checking the include rules")
add_dependencies(subgate-server layers)
