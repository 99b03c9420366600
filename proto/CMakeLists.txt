# Adds a library of the message classes of the given .proto files, whose paths are relative to the
# current directory. With GRPC, the library contains their service stubs instead.
function(subgate_proto_library target)
  cmake_parse_arguments(ARG "GRPC" "" "" ${ARGN})
  set(out ${PROJECT_BINARY_DIR}/generated)
  file(MAKE_DIRECTORY ${out})
  add_library(${target} STATIC)
  # Generated files define conflicting file-local names.
  set_target_properties(${target} PROPERTIES UNITY_BUILD OFF)
  foreach(proto ${ARG_UNPARSED_ARGUMENTS})
    string(REGEX REPLACE "\\.proto$" "" stem ${out}/${proto})
    if(ARG_GRPC)
      set(stem ${stem}.grpc)
      set(options --grpc_out=${out} --plugin=protoc-gen-grpc=$<TARGET_FILE:gRPC::grpc_cpp_plugin>)
    else()
      set(options --cpp_out=${out})
    endif()
    add_custom_command(
      OUTPUT ${stem}.pb.cc ${stem}.pb.h
      COMMAND protobuf::protoc -I${CMAKE_CURRENT_SOURCE_DIR} ${options}
              ${CMAKE_CURRENT_SOURCE_DIR}/${proto}
      DEPENDS ${proto})
    target_sources(${target} PRIVATE ${stem}.pb.cc)
  endforeach()
  target_include_directories(${target} SYSTEM PUBLIC $<BUILD_INTERFACE:${out}>)
  target_link_libraries(${target} PUBLIC protobuf::libprotobuf $<$<BOOL:${ARG_GRPC}>:gRPC::grpc++>)
endfunction()

set(protos subgate/v1/pubsub.proto subgate/v1/admin.proto subgate/v1/websub.proto)
subgate_proto_library(subgate_messages ${protos})
subgate_proto_library(subgate_stubs GRPC ${protos})
target_link_libraries(subgate_stubs PUBLIC subgate_messages)

add_library(subgate_wire STATIC
  wire/error.cc
  wire/fields.cc
  wire/message.cc
  wire/spelling.cc
  wire/subject.cc
  wire/text.cc)
target_include_directories(subgate_wire PUBLIC $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}>)
target_include_directories(subgate_wire SYSTEM PRIVATE ${UTFCPP_INCLUDE_DIR})
target_compile_features(subgate_wire PUBLIC cxx_std_23)
target_link_libraries(subgate_wire PUBLIC
  absl::cord absl::status absl::statusor absl::str_format absl::strings absl::time)
