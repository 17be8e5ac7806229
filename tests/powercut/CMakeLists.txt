# The library that run.py preloads into the daemon. It is never installed.

if(NOT RINGD_SANITIZE) # as the Python package, which run.py needs, is not built then
  add_library(ringd-record-disk MODULE record.c)
  target_link_libraries(ringd-record-disk PRIVATE ${CMAKE_DL_LIBS})
endif()
