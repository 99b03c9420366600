# RocksDB's own CMake file asks for the headers of every compression library that it links.
find_path(ROCKSDB_INCLUDE_DIR rocksdb/db.h REQUIRED)
find_library(ROCKSDB_LIBRARY rocksdb REQUIRED)
find_package(ZLIB REQUIRED)

subgate_add_server_library(embedded subgate_durable subgate_router ${ROCKSDB_LIBRARY} ZLIB::ZLIB
  absl::node_hash_map)
target_include_directories(subgate_embedded SYSTEM PUBLIC ${ROCKSDB_INCLUDE_DIR})
