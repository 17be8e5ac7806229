# The chaos run. It runs from the build tree, and is never installed.

add_executable(ringd-chaos caller.c daemon.c faults.c ledger.c main.c)
target_link_libraries(ringd-chaos PRIVATE bench_worker ringd_shared)
add_dependencies(ringd-chaos ringd ringctl ringd-compile ringd-engine-cpu)
rd_stage(kernels share/ringd/chaos)
if(TARGET system_tests)
  add_dependencies(system_tests ringd-chaos)
endif()
