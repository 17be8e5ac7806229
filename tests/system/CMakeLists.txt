# One program that drives the real daemon, ringctl and libringd; see harness.h.
if(NOT criterion_FOUND)
  return()
endif()
find_package(ZLIB REQUIRED)

file(GLOB sources CONFIGURE_DEPENDS *_test.c ../gpu/*_test.c harness/*.c)
add_executable(system_tests ${sources} ../unit/no_libgit2.c)
rd_leave_tests_unoptimised(${sources})
target_compile_definitions(system_tests PRIVATE RD_SOURCE_DIR="${PROJECT_SOURCE_DIR}")
# Criterion needs nanomsg's nn_* functions, and NNG exports the same names: nanomsg must come
# first, and be kept although nothing here calls it.
find_library(NANOMSG_LIBRARY NAMES nanomsg libnanomsg.so.5)
if(NANOMSG_LIBRARY)
  target_link_libraries(system_tests PRIVATE
    "-Wl,--push-state,--no-as-needed" ${NANOMSG_LIBRARY} "-Wl,--pop-state")
endif()
target_link_libraries(system_tests PRIVATE
  PkgConfig::criterion ringd_shared rd_proto nng::nng ZLIB::ZLIB PkgConfig::gnutls)
add_dependencies(system_tests ringd ringctl ringd-compile ringd-engine-cpu examples)
if(TARGET ringd-engine-cuda)
  add_dependencies(system_tests ringd-engine-cuda)
endif()

add_test(NAME system COMMAND system_tests)
