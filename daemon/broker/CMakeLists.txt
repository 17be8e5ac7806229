pkg_check_modules(xxhash REQUIRED libxxhash)
rd_add_protobuf(rd_inference net/grpc/inference.proto)

file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.c)
list(FILTER sources EXCLUDE REGEX "/main\\.c$")
add_library(rd_broker STATIC ${sources})
target_include_directories(rd_broker SYSTEM PRIVATE ${xxhash_INCLUDE_DIRS})
target_link_libraries(rd_broker
  PUBLIC rd_proto rd_storage rd_yaml PkgConfig::uv nng::nng Threads::Threads
  PRIVATE rd_inference PkgConfig::systemd PkgConfig::gnutls PkgConfig::microhttpd PkgConfig::nghttp2
          ZLIB::ZLIB ${CMAKE_DL_LIBS})

add_executable(ringd main.c)
target_link_libraries(ringd PRIVATE rd_broker)
install(TARGETS ringd DESTINATION bin)
