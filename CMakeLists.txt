cmake_minimum_required(VERSION 4.4)
project(subgate VERSION 0.1.0 LANGUAGES C CXX)

option(SUBGATE_BUILD_SERVER "Build the server, not only the client" ${PROJECT_IS_TOP_LEVEL})
option(SUBGATE_BUILD_TESTS "Build the tests and benchmarks" ${PROJECT_IS_TOP_LEVEL})
option(SUBGATE_DEBUG_CHECKS "Evaluate SUBGATE_DCHECK, as the sanitizer builds always do" OFF)
set(SUBGATE_SANITIZE "" CACHE STRING "A value for -fsanitize, such as address,undefined")

if(PROJECT_IS_TOP_LEVEL AND NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release)
endif()
if(CMAKE_CXX_COMPILER_ID STREQUAL GNU AND CMAKE_CXX_COMPILER_VERSION VERSION_LESS 16)
  message(FATAL_ERROR "subgate needs GCC 16 or later, and found ${CMAKE_CXX_COMPILER_VERSION}")
endif()
set(CMAKE_CXX_STANDARD 23)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_FLAGS_RELEASE "-O2 -DNDEBUG")
# NDEBUG is set in every build type, because it changes inline code that abseil and gRPC share with
# their prebuilt libraries.
set(CMAKE_CXX_FLAGS_DEBUG "-O0 -g -DNDEBUG -D_GLIBCXX_ASSERTIONS")
# The build type of the sanitizer presets, which is chosen to compile quickly.
set(CMAKE_CXX_FLAGS_SANITIZE "-O0 -g1 -DNDEBUG -D_GLIBCXX_ASSERTIONS -Werror")
if(CMAKE_UNITY_BUILD AND CMAKE_CXX_COMPILER_ID STREQUAL GNU)
  # GCC treats the source files that a unity file includes as headers.
  add_compile_options($<$<COMPILE_LANGUAGE:CXX>:-Wno-subobject-linkage>)
endif()
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
# Debian's abseil includes <ciso646>, which has a #warning.
add_compile_options(-Wall -Wextra -Wno-missing-field-initializers -Wno-cpp)

find_package(Threads REQUIRED)
find_package(absl REQUIRED)
# gRPC's package also finds protobuf, in the way that its version requires.
find_package(gRPC REQUIRED)
find_path(UTFCPP_INCLUDE_DIR utf8.h PATH_SUFFIXES utf8cpp REQUIRED)

if(SUBGATE_SANITIZE OR SUBGATE_DEBUG_CHECKS)
  add_compile_definitions(SUBGATE_DEBUG_CHECKS)
endif()

# Programs link subgate_allocator; libraries leave the choice to their users.
add_library(subgate_allocator INTERFACE)
if(SUBGATE_SANITIZE)
  add_compile_options(-fsanitize=${SUBGATE_SANITIZE} -fno-sanitize-recover=all
                      -fno-omit-frame-pointer)
  add_link_options(-fsanitize=${SUBGATE_SANITIZE})
  if(SUBGATE_SANITIZE STREQUAL thread AND CMAKE_CXX_COMPILER_ID STREQUAL GNU)
    # Asio uses fences, which this sanitizer does not model.
    add_compile_options(-Wno-tsan)
  endif()
elseif(SUBGATE_BUILD_SERVER)
  find_library(TCMALLOC_LIBRARY tcmalloc_minimal REQUIRED)
  # The fuzz targets use AddressSanitizer's allocator.
  target_link_libraries(subgate_allocator INTERFACE
    $<$<NOT:$<BOOL:$<TARGET_PROPERTY:SUBGATE_FUZZER>>>:${TCMALLOC_LIBRARY}>)
  target_compile_definitions(subgate_allocator INTERFACE SUBGATE_TCMALLOC)
endif()

# The tests of ThreadSanitizer do not start gRPC, so its build leaves out the programs that do.
if(SUBGATE_SANITIZE STREQUAL thread)
  set(exclude_programs EXCLUDE_FROM_ALL)
endif()

add_subdirectory(proto ${exclude_programs})
add_subdirectory(client ${exclude_programs})
if(SUBGATE_BUILD_SERVER)
  add_subdirectory(server ${exclude_programs})
endif()
if(SUBGATE_BUILD_TESTS AND SUBGATE_BUILD_SERVER)
  enable_testing()
  add_subdirectory(tests)
endif()
if(PROJECT_IS_TOP_LEVEL)
  include(scripts/packaging/install.cmake)
endif()
