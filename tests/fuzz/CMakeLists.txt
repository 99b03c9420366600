# libFuzzer targets, built only by `fuzz`. libFuzzer needs clang, so clang compiles this directory: the
# targets, and a second copy of the parsers. What those call comes from the usual libraries.
if(SUBGATE_SANITIZE)
  return()
endif()
set(SUBGATE_FUZZ_COMPILER clang++-22 CACHE STRING "The clang that builds the fuzz targets")
# It must use the standard library that the usual libraries were built with.
execute_process(COMMAND ${CMAKE_CXX_COMPILER} -print-libgcc-file-name OUTPUT_VARIABLE libgcc)
cmake_path(GET libgcc PARENT_PATH gcc_directory)
add_compile_options(--gcc-install-dir=${gcc_directory})
add_link_options(--gcc-install-dir=${gcc_directory})
set(CMAKE_CXX_COMPILER ${SUBGATE_FUZZ_COMPILER})
# The usual build shows the warnings.
add_compile_options(-w -O1 -g1 -D_GLIBCXX_ASSERTIONS -fsanitize=fuzzer-no-link,address,undefined
                    -fno-sanitize-recover=all)
add_link_options(-fsanitize=fuzzer,address,undefined)
# A library's unity object also defines the fuzzed functions. The instrumented copy is linked first.
add_link_options(LINKER:--allow-multiple-definition)
add_custom_target(fuzz)

# Makes the object library NAME of SOURCES, which are named from the project's root.
function(subgate_fuzzed_sources name)
  cmake_parse_arguments(ARG "" "" "SOURCES;LINK" ${ARGN})
  list(TRANSFORM ARG_SOURCES PREPEND ${PROJECT_SOURCE_DIR}/)
  add_library(${name} OBJECT EXCLUDE_FROM_ALL ${ARG_SOURCES})
  target_include_directories(${name} SYSTEM PRIVATE ${UTFCPP_INCLUDE_DIR})
  target_link_libraries(${name} PUBLIC ${ARG_LINK})
  # The linters see these files through their usual targets.
  set_target_properties(${name} PROPERTIES EXPORT_COMPILE_COMMANDS OFF)
endfunction()

# Makes the program NAME_fuzzer of NAME_fuzzer.cc and the object libraries that follow.
function(subgate_fuzzer name)
  add_executable(${name}_fuzzer EXCLUDE_FROM_ALL ${name}_fuzzer.cc)
  target_link_libraries(${name}_fuzzer PRIVATE fuzz_entry fuzzed_wire ${ARGN})
  set_target_properties(${name}_fuzzer PROPERTIES SUBGATE_FUZZER ON)
  add_dependencies(fuzz ${name}_fuzzer)
endfunction()

add_library(fuzz_entry OBJECT EXCLUDE_FROM_ALL entry.cc)
target_link_libraries(fuzz_entry PUBLIC subgate_util GTest::gtest)

subgate_fuzzed_sources(fuzzed_wire LINK subgate_wire SOURCES
  proto/wire/fields.cc proto/wire/message.cc proto/wire/subject.cc
  proto/wire/text.cc)
subgate_fuzzed_sources(fuzzed_scan LINK subgate_broker SOURCES
  server/broker/batch.cc server/broker/batch_builder.cc server/broker/message_scanner.cc)
subgate_fuzzed_sources(fuzzed_store LINK subgate_embedded SOURCES
  server/backends/embedded/block.cc server/backends/embedded/rows.cc)
subgate_fuzzed_sources(fuzzed_settings
  LINK subgate_config
  SOURCES server/config/access_settings.cc server/net/listen_address.cc server/config/resource_limits.cc
          server/config/bridge_settings.cc server/frontends/bridge/name_map.cc server/frontends/bridge/options.cc
          server/config/backend_factory.cc server/config/settings.cc server/config/settings_file.cc
          server/config/memory_defaults.cc server/config/text_file.cc server/config/value.cc)
find_package(LibXml2 REQUIRED)
subgate_fuzzed_sources(fuzzed_web LINK subgate_http LibXml2::LibXml2 SOURCES
  server/net/url.cc server/frontends/http/discovery.cc server/frontends/http/records.cc)

subgate_fuzzer(scan fuzzed_scan)
subgate_fuzzer(subject)
subgate_fuzzer(stored fuzzed_store)
subgate_fuzzer(settings fuzzed_settings)
subgate_fuzzer(form fuzzed_web)
subgate_fuzzer(discovery fuzzed_web)
