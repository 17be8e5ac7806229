# One program: every NAME_test.c here, and the helpers beside them.
if(NOT criterion_FOUND)
  return()
endif()

file(GLOB sources CONFIGURE_DEPENDS *.c)
add_executable(unit_tests ${sources})
rd_leave_tests_unoptimised(${sources})
target_compile_definitions(unit_tests PRIVATE RD_SOURCE_DIR="${PROJECT_SOURCE_DIR}")
# rd_broker brings NNG, which exports nanomsg's names. Criterion uses nanomsg, so that must come
# first in the search order, though nothing here calls it.
file(GLOB first ${criterion_LIBDIR}/libnanomsg.so.?)
target_link_libraries(unit_tests PRIVATE
  "-Wl,--push-state,--no-as-needed" ${first} "-Wl,--pop-state")
target_link_libraries(unit_tests PRIVATE PkgConfig::criterion rd_proto)
target_link_options(unit_tests PRIVATE -Wl,--wrap=clock_gettime) # for scheduler_test.c
foreach(library rd_client_core rd_yaml rd_manifest rd_broker rd_engine)
  if(TARGET ${library})
    target_link_libraries(unit_tests PRIVATE ${library})
  endif()
endforeach()

add_test(NAME unit COMMAND unit_tests)
