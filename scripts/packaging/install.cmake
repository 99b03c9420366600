# What `cmake --install` copies, and the Debian packages that `cpack` makes of it.
include(GNUInstallDirs)
include(CMakePackageConfigHelpers)
set(packaging_dir ${CMAKE_CURRENT_LIST_DIR})

set(CMAKE_INSTALL_DEFAULT_COMPONENT_NAME programs)
set(programs subgate)
if(SUBGATE_BUILD_SERVER)
  list(APPEND programs subgate-server)
endif()
install(TARGETS ${programs})
# The system's C++ library may be older than the compiler's, so the package bundles the latter.
set(private_libraries lib/subgate)
set_target_properties(${programs} PROPERTIES INSTALL_RPATH $ORIGIN/../${private_libraries}
                      INSTALL_REMOVE_ENVIRONMENT_RPATH ON)
foreach(library libstdc++.so.6 libgcc_s.so.1)
  execute_process(COMMAND ${CMAKE_CXX_COMPILER} -print-file-name=${library}
                  OUTPUT_VARIABLE file OUTPUT_STRIP_TRAILING_WHITESPACE)
  file(REAL_PATH ${file} file)
  install(FILES ${file} RENAME ${library} DESTINATION ${private_libraries})
endforeach()
foreach(program ${programs})
  install(FILES ${packaging_dir}/completion.bash RENAME ${program}
          DESTINATION ${CMAKE_INSTALL_DATADIR}/bash-completion/completions)
endforeach()
install(FILES README.md DESTINATION ${CMAKE_INSTALL_DOCDIR})
install(DIRECTORY docs DESTINATION ${CMAKE_INSTALL_DOCDIR})
# These files contain absolute paths under /usr and /etc, so any other prefix omits them.
if(SUBGATE_BUILD_SERVER)
  install(CODE "
    if(CMAKE_INSTALL_PREFIX STREQUAL /usr)
      file(INSTALL \"${packaging_dir}/subgate.service\" DESTINATION /usr/lib/systemd/system)
      if(NOT EXISTS \"\$ENV{DESTDIR}/etc/subgate/subgate.yaml\")
        file(INSTALL \"${packaging_dir}/subgate.yaml\" DESTINATION /etc/subgate)
      endif()
    endif()")
endif()

set(CMAKE_INSTALL_DEFAULT_COMPONENT_NAME dev)
set(package_dir ${CMAKE_INSTALL_LIBDIR}/cmake/subgate)
foreach(library client messages wire)
  set_target_properties(subgate_${library} PROPERTIES EXPORT_NAME ${library})
  install(TARGETS subgate_${library} EXPORT subgate-targets
          INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
endforeach()
install(DIRECTORY client/cpp/include/subgate proto/subgate DESTINATION ${CMAKE_INSTALL_INCLUDEDIR}
        FILES_MATCHING PATTERN *.h PATTERN *.proto PATTERN internal EXCLUDE)
install(EXPORT subgate-targets NAMESPACE subgate:: DESTINATION ${package_dir})
write_basic_package_version_file(subgate-config-version.cmake COMPATIBILITY SameMinorVersion)
install(FILES ${packaging_dir}/subgate-config.cmake ${PROJECT_BINARY_DIR}/subgate-config-version.cmake
        DESTINATION ${package_dir})

set(CPACK_GENERATOR DEB)
set(CPACK_SET_DESTDIR ON)
set(CPACK_INSTALL_PREFIX /usr)
set(CPACK_STRIP_FILES ON)
set(CPACK_PACKAGE_CONTACT "The subgate authors")
set(CPACK_PACKAGE_DESCRIPTION_SUMMARY "Publish/subscribe gateway that speaks gRPC")
set(CPACK_DEB_COMPONENT_INSTALL ON)
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PROGRAMS_PACKAGE_NAME subgate)
set(CPACK_DEBIAN_PROGRAMS_DESCRIPTION "The server and the command-line tool.")
set(CPACK_DEBIAN_PROGRAMS_PACKAGE_SECTION net)
set(CPACK_DEBIAN_PROGRAMS_PACKAGE_SHLIBDEPS ON)
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS_PRIVATE_DIRS usr/${private_libraries})
set(CPACK_DEBIAN_PROGRAMS_PACKAGE_DEPENDS ca-certificates)
if(SUBGATE_BUILD_SERVER)
  set(CPACK_DEBIAN_PROGRAMS_PACKAGE_CONTROL_EXTRA ${packaging_dir}/conffiles ${packaging_dir}/postinst ${packaging_dir}/prerm)
endif()
set(CPACK_DEBIAN_DEV_PACKAGE_NAME libsubgate-dev)
set(CPACK_DEBIAN_DEV_DESCRIPTION "The C++ client library and the .proto files.")
set(CPACK_DEBIAN_DEV_PACKAGE_SECTION libdevel)
# gRPC's CMake files require the packages listed after libgrpc++-dev.
set(CPACK_DEBIAN_DEV_PACKAGE_DEPENDS "libgrpc++-dev, libabsl-dev, libc-ares-dev, libprotobuf-dev, \
libre2-dev, libssl-dev, pkg-config, protobuf-compiler-grpc, zlib1g-dev")
include(CPack)
