find_package(OpenSSL 3 REQUIRED)

subgate_add_server_library(broker subgate_util subgate_metrics subgate_messages)
target_link_libraries(subgate_broker PRIVATE OpenSSL::Crypto)
