find_package(CLI11 REQUIRED)
find_package(nlohmann_json REQUIRED)
find_package(yaml-cpp REQUIRED)

subgate_add_server_library(config subgate_bridge subgate_embedded subgate_http subgate_nats
  $<IF:$<TARGET_EXISTS:yaml-cpp::yaml-cpp>,yaml-cpp::yaml-cpp,yaml-cpp>)
target_link_libraries(subgate_config PRIVATE CLI11::CLI11 nlohmann_json::nlohmann_json)
target_compile_definitions(subgate_config PUBLIC SUBGATE_VERSION="${PROJECT_VERSION}")
