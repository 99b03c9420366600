find_package(Boost 1.81 REQUIRED COMPONENTS url)
find_package(CURL 7.88 REQUIRED)
find_package(OpenSSL 3 REQUIRED)
find_package(PkgConfig REQUIRED)
find_package(ZLIB REQUIRED)
pkg_check_modules(idn2 REQUIRED IMPORTED_TARGET GLOBAL libidn2)

subgate_add_server_library(net subgate_util)
target_link_libraries(subgate_net PRIVATE Boost::url CURL::libcurl OpenSSL::SSL PkgConfig::idn2
                      ZLIB::ZLIB)
