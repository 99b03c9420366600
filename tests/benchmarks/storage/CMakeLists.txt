add_executable(bench-storage main.cc)
target_link_libraries(bench-storage PRIVATE
  subgate_allocator subgate_client absl::flags absl::flags_parse)
add_dependencies(bench bench-storage)
