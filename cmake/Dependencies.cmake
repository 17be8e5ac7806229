# The libraries that ringd is built on, and what is left out when an optional one is missing.

find_package(Threads REQUIRED)

macro(rd_require found what package)
  if(NOT ${found})
    message(FATAL_ERROR "ringd needs ${what}. On Debian or Ubuntu:\n  apt-get install ${package}\n")
  endif()
endmacro()

find_package(PkgConfig QUIET)
rd_require(PKG_CONFIG_FOUND pkg-config pkgconf)
pkg_check_modules(json IMPORTED_TARGET json-c)
rd_require(json_FOUND json-c libjson-c-dev)

# msgpack-c 6.0 gives its include directory relative to its prefix, which CMake refuses.
pkg_search_module(msgpack IMPORTED_TARGET msgpack-c msgpack)
rd_require(msgpack_FOUND msgpack-c "libmsgpack-c-dev (Debian 12: libmsgpack-dev)")
list(TRANSFORM msgpack_INCLUDE_DIRS PREPEND ${msgpack_PREFIX}/ REGEX "^[^/]")
set_property(TARGET PkgConfig::msgpack PROPERTY INTERFACE_INCLUDE_DIRECTORIES ${msgpack_INCLUDE_DIRS})

pkg_check_modules(gnutls IMPORTED_TARGET gnutls>=3.7)

# Only for its header: the library is loaded by whoever comes to use NATS.
pkg_check_modules(nats IMPORTED_TARGET libnats>=3.4)
include_directories(SYSTEM ${nats_INCLUDE_DIRS})

# The rest is for the daemon and the tests, which a wheel leaves out.
if(SKBUILD)
  if(NOT gnutls_FOUND)
    message(STATUS "No GnuTLS 3.7 or later (libgnutls28-dev): tls+tcp:// is left out")
  endif()
  if(NOT nats_FOUND)
    message(STATUS "No nats.c 3.4 or later: nats:// is left out")
  endif()
  return()
endif()

include(${CMAKE_CURRENT_LIST_DIR}/NNG.cmake)
rd_require(gnutls_FOUND "GnuTLS 3.7 or later" libgnutls28-dev)
rd_require(nats_FOUND "nats.c 3.4 or later" libnats-dev)
pkg_check_modules(uv IMPORTED_TARGET libuv)
rd_require(uv_FOUND libuv libuv1-dev)
pkg_check_modules(yaml IMPORTED_TARGET yaml-0.1)
rd_require(yaml_FOUND libyaml libyaml-dev)
pkg_check_modules(systemd IMPORTED_TARGET libsystemd)
rd_require(systemd_FOUND libsystemd libsystemd-dev)
pkg_check_modules(microhttpd IMPORTED_TARGET libmicrohttpd>=0.9.71)
rd_require(microhttpd_FOUND "libmicrohttpd 0.9.71 or later" libmicrohttpd-dev)
find_package(ZLIB QUIET)
rd_require(ZLIB_FOUND zlib zlib1g-dev)
pkg_check_modules(nghttp2 IMPORTED_TARGET libnghttp2>=1.49)
rd_require(nghttp2_FOUND "nghttp2 1.49 or later" libnghttp2-dev)
pkg_check_modules(protobuf IMPORTED_TARGET libprotobuf-c>=1.4)
rd_require(protobuf_FOUND "protobuf-c 1.4 or later" libprotobuf-c-dev)
find_program(PROTOC_C protoc-c)
rd_require(PROTOC_C "protobuf-c's compiler" protobuf-c-compiler)

# Makes the static library `name` from DIR/STEM.proto. Its users include <STEM.pb-c.h>.
function(rd_add_protobuf name proto)
  cmake_path(ABSOLUTE_PATH proto)
  cmake_path(GET proto PARENT_PATH from)
  cmake_path(GET proto STEM stem)
  set(into ${CMAKE_CURRENT_BINARY_DIR}/${name})
  file(MAKE_DIRECTORY ${into})
  add_custom_command(OUTPUT ${into}/${stem}.pb-c.c ${into}/${stem}.pb-c.h DEPENDS ${proto}
    COMMAND ${PROTOC_C} --proto_path=${from} --c_out=${into} ${proto} VERBATIM)
  add_library(${name} STATIC ${into}/${stem}.pb-c.c)
  target_include_directories(${name} SYSTEM PUBLIC ${into})
  target_link_libraries(${name} PUBLIC PkgConfig::protobuf)
endfunction()

find_package(CUDAToolkit QUIET)
if(CUDAToolkit_FOUND)
  message(STATUS "CUDA ${CUDAToolkit_VERSION}: building the CUDA engine and the CPU engine")
else()
  message(STATUS "No CUDA toolkit (CUDAToolkit_ROOT names one): building the CPU engine only")
endif()

pkg_check_modules(criterion IMPORTED_TARGET criterion)
if(NOT criterion_FOUND)
  message(STATUS "No Criterion: the tests are not built")
endif()
