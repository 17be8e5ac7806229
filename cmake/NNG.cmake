# Defines nng::nng, for the daemon and the tests.
#
# Only 1.10 and 1.11 will do: 1.5, 1.7, 1.8 and 1.12 deadlock, or stop
# listening, when IPC peers disconnect. The header tells the version, as a distribution's CMake
# package may be missing or ask for packages that ringd does not need.

find_path(NNG_INCLUDE_DIR nng/nng.h HINTS ${PROJECT_SOURCE_DIR}/.deps/nng/include)
find_library(NNG_LIBRARY nng HINTS ${NNG_INCLUDE_DIR}/../lib)

set(NNG_VERSION "none")
if(EXISTS ${NNG_INCLUDE_DIR}/nng/nng.h AND EXISTS ${NNG_LIBRARY})
  file(STRINGS ${NNG_INCLUDE_DIR}/nng/nng.h lines REGEX "^#define NNG_M(AJ|IN)OR_VERSION")
  string(REGEX MATCHALL "[0-9]+" numbers "${lines}")
  list(JOIN numbers . NNG_VERSION)
endif()

if(NOT NNG_VERSION MATCHES "^1\\.1[01]$")
  # Look again next time, rather than remember the wrong one.
  unset(NNG_INCLUDE_DIR CACHE)
  unset(NNG_LIBRARY CACHE)
  message(FATAL_ERROR
    "ringd needs NNG 1.10 or 1.11, and found ${NNG_VERSION}. `./dev build` gets it for you. Or:\n"
    "  Debian 13:  apt-get install libnng-dev\n"
    "  elsewhere:  micromamba create -p DIR -c conda-forge nng=1.11\n"
    "              or build 1.11 from https://github.com/nanomsg/nng and install it in DIR,\n"
    "              then set CMAKE_PREFIX_PATH=DIR in the environment\n")
endif()
message(STATUS "NNG ${NNG_VERSION}: ${NNG_LIBRARY}")

add_library(nng::nng SHARED IMPORTED)
set_target_properties(nng::nng PROPERTIES
  IMPORTED_LOCATION ${NNG_LIBRARY}
  INTERFACE_INCLUDE_DIRECTORIES ${NNG_INCLUDE_DIR}
  INTERFACE_LINK_LIBRARIES Threads::Threads)

# An NNG that is not the system's may go with the checkout, so an installation gets a copy.
cmake_path(GET NNG_LIBRARY PARENT_PATH NNG_DIR)
cmake_path(NORMAL_PATH NNG_DIR)
if(NNG_DIR IN_LIST CMAKE_C_IMPLICIT_LINK_DIRECTORIES)
  set(NNG_PRIVATE OFF)
else()
  set(NNG_PRIVATE ON)
endif()
