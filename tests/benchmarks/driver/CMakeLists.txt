# The driver also measures the bridges, so it needs their libraries.
if(NOT SUBGATE_WITH_REDIS OR NOT SUBGATE_WITH_KAFKA)
  return()
endif()
find_package(OpenSSL 3 REQUIRED)

add_executable(bench-driver
  closed_loop.cc
  library_connection.cc
  main.cc
  measure.cc
  message_counter.cc
  nats_c_connection.cc
  nats_connection.cc
  open_loop.cc
  redis_connection.cc
  socket.cc
  stub_connection.cc
  tls.cc)
target_include_directories(bench-driver PRIVATE ${PROJECT_SOURCE_DIR})
target_link_libraries(bench-driver PRIVATE
  subgate_allocator subgate_client subgate_stubs absl::flags absl::flags_parse OpenSSL::SSL)
target_sources(bench-driver PRIVATE hiredis_connection.cc kafka_connection.cc)
target_link_libraries(bench-driver PRIVATE PkgConfig::redis PkgConfig::kafka ${NATS_LIBRARY})
target_include_directories(bench-driver SYSTEM PRIVATE ${NATS_INCLUDE_DIR})
add_dependencies(bench bench-driver)
