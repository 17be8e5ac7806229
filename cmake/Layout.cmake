# Where things go. The build tree is laid out like an installation and either can be moved, since
# programs find their parts, and the loader finds libraries, from the program's own place.

include(GNUInstallDirs)

set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)
set(RINGD_LIBEXEC_DIR ${PROJECT_BINARY_DIR}/libexec/ringd)

set(CMAKE_BUILD_RPATH_USE_ORIGIN ON)

# Other projects' libraries that travel with an installation, out of all other programs' sight.
set(RINGD_PRIVATE_LIBDIR ${CMAKE_INSTALL_LIBDIR}/ringd)
list(APPEND CMAKE_INSTALL_RPATH "$ORIGIN/../${RINGD_PRIVATE_LIBDIR}")

# Keeps `to`, in the build tree, a copy of the source directory `from`.
function(rd_stage from to)
  cmake_path(ABSOLUTE_PATH from)
  set(to ${PROJECT_BINARY_DIR}/${to})
  file(GLOB_RECURSE wanted CONFIGURE_DEPENDS RELATIVE ${from} ${from}/*)
  file(GLOB_RECURSE present RELATIVE ${to} ${to}/*)
  foreach(name IN LISTS present)
    if(NOT name IN_LIST wanted)
      file(REMOVE ${to}/${name})
    endif()
  endforeach()
  foreach(name IN LISTS wanted)
    configure_file(${from}/${name} ${to}/${name} COPYONLY)
  endforeach()
endfunction()
