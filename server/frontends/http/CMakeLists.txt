find_package(LibXml2 REQUIRED)
find_package(nlohmann_json REQUIRED)
find_package(OpenSSL 3 REQUIRED)

subgate_add_server_library(http subgate_auth subgate_broker subgate_net)
target_link_libraries(subgate_http PRIVATE
  absl::flat_hash_map absl::random_random LibXml2::LibXml2 nlohmann_json::nlohmann_json
  OpenSSL::Crypto)
