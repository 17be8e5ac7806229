# The Python package: importable from python/ in the build tree, and installed only into a wheel.

# An ordinary Python cannot load a module that needs a sanitizer.
if(RINGD_SANITIZE)
  return()
endif()

find_package(Python 3.11 QUIET COMPONENTS Interpreter Development.Module)
if(SKBUILD)
  rd_require(Python_FOUND "Python's headers" python3-dev)
elseif(NOT Python_FOUND)
  message(STATUS "No Python 3.11 with headers: the Python package is not built")
  return()
endif()

set(site ${PROJECT_BINARY_DIR}/python)

# Beside libringd, which moves the messages, it has its own copy of proto's types.
add_library(ringd_python MODULE
  native/call.c native/codec.c native/connection.c native/form.c native/module.c native/native.c
  native/numbers.c native/pack.c native/queue.c native/topics.c native/unpack.c native/values.c)
target_compile_definitions(ringd_python PRIVATE Py_LIMITED_API=0x030b0000)
target_link_libraries(ringd_python PRIVATE ringd_shared rd_proto Python::Module)
target_link_options(ringd_python PRIVATE LINKER:--exclude-libs,ALL)
set_target_properties(ringd_python PROPERTIES
  PREFIX "" OUTPUT_NAME _native SUFFIX .abi3.so
  C_VISIBILITY_PRESET hidden
  LIBRARY_OUTPUT_DIRECTORY ${site}/ringd)

file(GLOB sources CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR}
     ringd/*.py ringd/*.pyi ringd/py.typed)
foreach(source IN LISTS sources)
  configure_file(${source} ${site}/${source} COPYONLY)
endforeach()

if(SKBUILD)
  include(Wheel.cmake)
endif()
