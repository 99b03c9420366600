subgate_add_test(embedded LINK subgate_embedded)
target_compile_definitions(embedded_test PRIVATE DATA_DIR="${CMAKE_CURRENT_SOURCE_DIR}/data")
