# Fails if a directory of server/ includes a directory that its rule does not list. The build runs
# this file as a script.
cmake_minimum_required(VERSION 4.4)

set(core util metrics broker router)
set(frontend ${core} auth net)

set(allowed_util "")
set(allowed_metrics util)
set(allowed_net util)
set(allowed_broker util metrics)
set(allowed_router ${core})
set(allowed_auth ${core})
set(allowed_durable ${core})
# A frontend includes no backend and no other frontend. frontends/bridge is the code that the Redis
# and Kafka frontends share.
set(allowed_frontends/admin ${frontend})
set(allowed_frontends/grpc ${frontend})
set(allowed_frontends/http ${frontend})
set(allowed_frontends/bridge ${frontend})
set(allowed_frontends/kafka ${frontend} frontends/bridge)
set(allowed_frontends/redis ${frontend} frontends/bridge)
# A backend includes no frontend and no authentication code. The NATS store runs the embedded
# backend's database on JetStream.
set(allowed_backends/embedded ${core} durable)
set(allowed_backends/nats ${core} durable net backends/embedded)
# These compose the others.
set(unrestricted config)

set(component_pattern "^((frontends/|backends/)?[^/]+)/")
file(GLOB_RECURSE files RELATIVE ${CMAKE_CURRENT_LIST_DIR} ${CMAKE_CURRENT_LIST_DIR}/*.cc
     ${CMAKE_CURRENT_LIST_DIR}/*.h)
foreach(file ${files})
  if(NOT file MATCHES ${component_pattern})
    continue()
  endif()
  set(component ${CMAKE_MATCH_1})
  if(component IN_LIST unrestricted)
    continue()
  endif()
  file(STRINGS ${CMAKE_CURRENT_LIST_DIR}/${file} lines REGEX "^#include \"(server|client|tests)/")
  foreach(line ${lines})
    string(REGEX REPLACE "^#include \"(server/)?" "" header ${line})
    string(REGEX MATCH ${component_pattern} unused ${header})
    if(NOT CMAKE_MATCH_1 STREQUAL component AND NOT CMAKE_MATCH_1 IN_LIST allowed_${component})
      message(SEND_ERROR "server/${file} has ${line}, which server/layers.cmake does not allow")
    endif()
  endforeach()
endforeach()
