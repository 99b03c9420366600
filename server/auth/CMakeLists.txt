find_package(OpenSSL 3 REQUIRED)
subgate_add_server_library(auth subgate_broker OpenSSL::SSL)
