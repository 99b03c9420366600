subgate_add_server_library(durable subgate_broker subgate_router absl::btree absl::inlined_vector)
