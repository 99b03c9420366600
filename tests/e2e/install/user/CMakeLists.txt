# A downstream project that uses the client library.
cmake_minimum_required(VERSION 4.4)
project(user LANGUAGES CXX)

if(SUBGATE_URL)
  include(FetchContent)
  FetchContent_Declare(subgate GIT_REPOSITORY ${SUBGATE_URL} GIT_TAG main)
  FetchContent_MakeAvailable(subgate)
else()
  find_package(subgate 0.1 REQUIRED)
endif()

add_executable(user ../../../../client/examples/pub_sub.cc)
target_link_libraries(user PRIVATE subgate::client)
