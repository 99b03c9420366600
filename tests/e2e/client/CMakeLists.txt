if(SUBGATE_BUILD_SERVER)
  # tests/e2e/test_cli.py also preloads it, into programs that may not use a sanitizer.
  add_library(wall_clock_shim SHARED wall_clock_shim.c)
  target_compile_options(wall_clock_shim PRIVATE -fno-sanitize=all)
  target_link_options(wall_clock_shim PRIVATE -fno-sanitize=all)
  set_target_properties(wall_clock_shim PROPERTIES UNITY_BUILD OFF
                        LIBRARY_OUTPUT_DIRECTORY ${CMAKE_RUNTIME_OUTPUT_DIRECTORY})

  subgate_add_test(client LINK subgate_client gRPC::grpc++ wall_clock_shim LABELS grpc)
  add_dependencies(client_test subgate-server)
  target_compile_definitions(client_test PRIVATE SERVER_PROGRAM="$<TARGET_FILE:subgate-server>")
endif()
