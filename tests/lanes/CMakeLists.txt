# Programs that hold callers, an engine and a dispatch loop in one process; see rig.h.

# Adds the rig to a target, whose kernels are then compiled with `flags`.
function(rd_add_rig target flags)
  set(here ${CMAKE_CURRENT_FUNCTION_LIST_DIR})
  target_sources(${target} PRIVATE
    ${here}/honest.c ${here}/rig.c ${PROJECT_SOURCE_DIR}/daemon/engine/device/cpu/cpu.c
    ${PROJECT_SOURCE_DIR}/daemon/engine/device/cpu/crash.c
    ${PROJECT_SOURCE_DIR}/daemon/engine/device/cpu/thread_pool.c)
  # A kernel finds the sanitizer's functions in the program that loads it.
  target_compile_definitions(${target} PRIVATE
    RIG_TREE="${PROJECT_BINARY_DIR}" RIG_KERNELS="${here}/kernels"
    RIG_CXX="${CMAKE_C_COMPILER} -g1 -Wl,--warn-unresolved-symbols ${flags}")
  target_link_libraries(${target} PRIVATE rd_engine ${CMAKE_DL_LIBS})
  set_target_properties(${target} PROPERTIES ENABLE_EXPORTS ON)
  add_dependencies(${target} ringd-compile)
endfunction()

if(RINGD_SANITIZE)
  return()
endif()

# Only what touches a lane or the control block is compiled again; the archives give the rest.
set(watched core/attach.c core/lane.c core/lane_recovery.c core/poller.c core/refusal.c
  core/launch.c core/residency.c core/scheduler.c core/shared_stats.c core/spare_memory.c core/memory.c core/staging.c
  core/wakeup.c faults/attribution.c tick.c)
list(TRANSFORM watched PREPEND ${PROJECT_SOURCE_DIR}/daemon/engine/)
add_library(races_watched OBJECT EXCLUDE_FROM_ALL ${watched}
  ${PROJECT_SOURCE_DIR}/proto/wire/lane_client.c ${PROJECT_SOURCE_DIR}/proto/wire/lane_memory.c)
target_link_libraries(races_watched PRIVATE rd_proto)
target_compile_options(races_watched PUBLIC -fsanitize=thread
  PRIVATE $<$<C_COMPILER_ID:GNU>:-Wno-tsan>) # which warns of each fence
set_target_properties(races_watched PROPERTIES EXPORT_COMPILE_COMMANDS OFF)

add_executable(ringd-races EXCLUDE_FROM_ALL races.c)
rd_add_rig(ringd-races "-fsanitize=thread -w -Dsched_yield=probe_yield")
target_link_libraries(ringd-races PRIVATE races_watched)
target_link_options(ringd-races PRIVATE -fsanitize=thread -Wl,--wrap=rd_announce)
# Out of bin/, which the bundle takes: the program knows its tree's path.
set_target_properties(ringd-races PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
