find_package(Boost 1.81 REQUIRED)
find_package(OpenSSL 3 REQUIRED)

subgate_add_server_library(util subgate_wire subgate_allocator spdlog::spdlog Boost::headers
  Threads::Threads absl::flat_hash_map absl::flat_hash_set absl::random_random)
target_link_libraries(subgate_util PRIVATE OpenSSL::SSL)
target_compile_definitions(subgate_util PUBLIC BOOST_ASIO_SEPARATE_COMPILATION)
# asio.cc is slow to compile, and heap.cc needs tcmalloc, which the fuzz targets do not link.
set_source_files_properties(asio.cc heap.cc PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
