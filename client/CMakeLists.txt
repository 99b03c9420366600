add_library(subgate_client STATIC
  cpp/src/ack_sender.cc
  cpp/src/admin.cc
  cpp/src/buffers.cc
  cpp/src/client.cc
  cpp/src/connection.cc
  cpp/src/consumer.cc
  cpp/src/credentials.cc
  cpp/src/event_loop.cc
  cpp/src/event_queue.cc
  cpp/src/live_subscriber.cc
  cpp/src/message_encoder.cc
  cpp/src/monotonic_time.cc
  cpp/src/publish_batch.cc
  cpp/src/publisher.cc
  cpp/src/requester.cc
  cpp/src/stream.cc
  cpp/src/subscriber.cc
  cpp/src/timer.cc
  cpp/src/unary_publish.cc)
add_library(subgate::client ALIAS subgate_client)
target_include_directories(subgate_client
  PUBLIC $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/cpp/include>
  PRIVATE ${PROJECT_SOURCE_DIR})
target_link_libraries(subgate_client
  PUBLIC subgate_wire
  PRIVATE subgate_messages gRPC::grpc++ absl::random_random absl::synchronization Threads::Threads)
if(CMAKE_SYSTEM_PROCESSOR STREQUAL x86_64)
  # Without this flag, a write prefetch compiles to a read prefetch.
  target_compile_options(subgate_client PRIVATE -mprfchw)
endif()

if(PROJECT_IS_TOP_LEVEL)
  add_subdirectory(cli)
  add_subdirectory(examples)
endif()
