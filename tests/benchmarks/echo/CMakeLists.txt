add_executable(bench-echo main.cc)
target_link_libraries(bench-echo PRIVATE subgate_allocator subgate_stubs absl::synchronization)
add_dependencies(bench bench-echo)
