find_package(CLI11 REQUIRED)
find_package(nlohmann_json REQUIRED)

file(GLOB sources CONFIGURE_DEPENDS *.cc)
add_executable(subgate ${sources})
target_include_directories(subgate PRIVATE ${PROJECT_SOURCE_DIR})
target_include_directories(subgate SYSTEM PRIVATE ${UTFCPP_INCLUDE_DIR})
target_compile_definitions(subgate PRIVATE SUBGATE_VERSION="${PROJECT_VERSION}")
target_link_libraries(subgate PRIVATE
  subgate_client subgate_messages subgate_allocator CLI11::CLI11 nlohmann_json::nlohmann_json
  absl::cleanup absl::random_random absl::synchronization)
# Optimizing CLI11 is slow and has no measurable benefit.
set_source_files_properties(command.cc PROPERTIES COMPILE_OPTIONS -O0)
