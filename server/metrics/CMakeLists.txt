subgate_add_server_library(metrics subgate_util prometheus-cpp::core)
