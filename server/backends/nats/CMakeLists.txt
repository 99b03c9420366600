# Debian's CMake files for nats.c name a static library that it does not ship.
find_path(NATS_INCLUDE_DIR nats/nats.h REQUIRED)
find_library(NATS_LIBRARY nats REQUIRED)
find_package(nlohmann_json REQUIRED)

subgate_add_server_library(nats subgate_embedded subgate_router subgate_net)
target_include_directories(subgate_nats SYSTEM PRIVATE ${NATS_INCLUDE_DIR})
target_link_libraries(subgate_nats PRIVATE ${NATS_LIBRARY} nlohmann_json::nlohmann_json)
