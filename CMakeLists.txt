cmake_minimum_required(VERSION 3.22)
project(ringd VERSION 0.1.0 LANGUAGES C)

option(BUILD_TESTING "Build the tests, the benchmark and the examples" ON)
option(RINGD_WERROR "Treat compiler warnings as errors" OFF)
set(RINGD_SANITIZE "" CACHE STRING "Sanitizers to build with, such as address,undefined")
if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE RelWithDebInfo CACHE STRING "The type of build" FORCE)
endif()

include(cmake/Compiler.cmake)
include(cmake/Layout.cmake)
include(cmake/Dependencies.cmake)

foreach(part proto client/lib client/python)
  add_subdirectory(${part})
endforeach()
# pip, building a wheel, needs no more.
if(SKBUILD)
  return()
endif()

foreach(part
    daemon/yaml daemon/storage daemon/compiler/base daemon/compiler/manifest daemon/compiler/onnx
    daemon/compiler daemon/engine daemon/broker client/ringctl)
  add_subdirectory(${part})
endforeach()

if(BUILD_TESTING)
  enable_testing()
  foreach(part
      client/examples tests/unit tests/compiler tests/system tests/chaos tests/lanes tests/fuzz
      tests/powercut)
    add_subdirectory(${part})
  endforeach()
  if(RINGD_SANITIZE)
    add_subdirectory(tests/bench EXCLUDE_FROM_ALL) # the chaos run uses a part of it
  else()
    add_subdirectory(tests/bench)
  endif()
endif()

rd_stage(daemon/kernels share/ringd/kernels)
include(cmake/Install.cmake)
