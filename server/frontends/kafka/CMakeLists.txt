find_package(nlohmann_json REQUIRED)
find_package(PkgConfig REQUIRED)
find_package(ZLIB REQUIRED)
pkg_check_modules(kafka IMPORTED_TARGET GLOBAL rdkafka>=2.0)
if(NOT kafka_FOUND)
  message(FATAL_ERROR "Install librdkafka 2.0 or later, or set -DSUBGATE_WITH_KAFKA=OFF")
endif()

subgate_add_server_library(kafka subgate_bridge PkgConfig::kafka nlohmann_json::nlohmann_json
  ZLIB::ZLIB)
