# The status page's files become string constants.
set(header "#pragma once\nnamespace subgate::page {\n")
set(constants kIndexHtml kStatusCss kStatusJs)
set(files index.html status.css status.js)
foreach(constant file IN ZIP_LISTS constants files)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS page/${file})
  file(READ page/${file} text)
  string(APPEND header "constexpr char ${constant}[] = R\"PAGE(${text})PAGE\";\n")
endforeach()
file(CONFIGURE OUTPUT ${PROJECT_BINARY_DIR}/generated/admin_page_files.h CONTENT "@header@}\n" @ONLY)

subgate_add_server_library(admin subgate_net subgate_auth)
