add_subdirectory(proto)
# Reflection finds files in the descriptor pool by name, so the linker must keep those whose symbols
# no code refers to.
subgate_add_server_library(grpc subgate_auth subgate_net gRPC::grpc++ absl::inlined_vector
  $<LINK_LIBRARY:WHOLE_ARCHIVE,subgate_grpc_messages>)
if(TARGET absl::log_initialize)
  target_link_libraries(subgate_grpc PRIVATE absl::log_globals absl::log_initialize
                        absl::log_sink_registry)
endif()
