# The libraries that ringd is built on, and what is left out when an optional one is missing.

find_package(Threads REQUIRED)
find_package(PkgConfig REQUIRED)
pkg_check_modules(uv REQUIRED IMPORTED_TARGET libuv)
pkg_check_modules(yaml REQUIRED IMPORTED_TARGET yaml-0.1)
pkg_check_modules(json REQUIRED IMPORTED_TARGET json-c)
include(${CMAKE_CURRENT_LIST_DIR}/NNG.cmake)

# msgpack-c 6.0 gives its include directory relative to its prefix, which CMake refuses.
pkg_search_module(msgpack REQUIRED IMPORTED_TARGET msgpack-c msgpack)
list(TRANSFORM msgpack_INCLUDE_DIRS PREPEND ${msgpack_PREFIX}/ REGEX "^[^/]")
set_property(TARGET PkgConfig::msgpack PROPERTY INTERFACE_INCLUDE_DIRECTORIES ${msgpack_INCLUDE_DIRS})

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
