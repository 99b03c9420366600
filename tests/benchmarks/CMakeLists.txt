# Figures taken under a sanitizer would mean nothing.
if(SUBGATE_SANITIZE OR NOT SUBGATE_BUILD_SERVER)
  return()
endif()

# What scripts/bench builds. Each directory here adds its programs to it.
add_custom_target(bench)

file(GLOB programs CONFIGURE_DEPENDS */CMakeLists.txt)
foreach(program ${programs})
  get_filename_component(directory ${program} DIRECTORY)
  add_subdirectory(${directory})
endforeach()
