# Drives the real ringd-compile. It needs no GPU, and skips what needs NVRTC where there is none.
if(NOT criterion_FOUND)
  return()
endif()

file(GLOB sources CONFIGURE_DEPENDS *.c)
add_executable(compiler_tests ${sources} ../unit/no_libgit2.c ../unit/random_schema.c
  ${PROJECT_SOURCE_DIR}/daemon/engine/device/admission.c)
rd_leave_tests_unoptimised(${sources})
target_compile_definitions(compiler_tests PRIVATE RD_SOURCE_DIR="${PROJECT_SOURCE_DIR}")
target_link_libraries(compiler_tests PRIVATE PkgConfig::criterion rd_proto ${CMAKE_DL_LIBS})
add_dependencies(compiler_tests ringd-compile)

add_test(NAME compiler COMMAND compiler_tests)
