find_package(nlohmann_json REQUIRED)
find_package(PkgConfig REQUIRED)
pkg_check_modules(redis IMPORTED_TARGET GLOBAL hiredis>=0.14)
if(NOT redis_FOUND)
  message(FATAL_ERROR "Install hiredis 0.14 or later, or set -DSUBGATE_WITH_REDIS=OFF")
endif()

subgate_add_server_library(redis subgate_bridge PkgConfig::redis nlohmann_json::nlohmann_json)
