# Each example is a kernel and a caller, whose header `ringctl header` writes from the manifest.

add_custom_target(examples)

function(rd_add_example name)
  set(manifest ${CMAKE_CURRENT_SOURCE_DIR}/${name}/${name}.yaml)
  add_custom_command(
    OUTPUT ${name}.h
    COMMAND ringctl header ${manifest} > ${name}.h
    DEPENDS ringctl ringd-compile ${manifest}
    VERBATIM)
  add_executable(example-${name} ${name}/main.c ${name}.h)
  target_include_directories(example-${name} PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
  target_link_libraries(example-${name} PRIVATE ringd_shared ${ARGN})
  add_dependencies(examples example-${name})
endfunction()

rd_add_example(scale)

find_package(ZLIB QUIET)
if(ZLIB_FOUND)
  rd_add_example(histogram ZLIB::ZLIB)
else()
  message(STATUS "No zlib: the histogram example is not built")
endif()
