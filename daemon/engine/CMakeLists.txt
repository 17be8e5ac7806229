file(GLOB sources CONFIGURE_DEPENDS *.c */*.c)
list(FILTER sources EXCLUDE REGEX "/main\\.c$")
add_library(rd_engine STATIC ${sources} device/cpu/host_memory.c)
target_link_libraries(rd_engine PUBLIC rd_proto rd_storage Threads::Threads)

add_executable(ringd-engine-cpu main.c device/cpu/cpu.c device/cpu/crash.c
  device/cpu/thread_pool.c)
target_link_libraries(ringd-engine-cpu PRIVATE rd_engine Threads::Threads ${CMAKE_DL_LIBS})
set(engines ringd-engine-cpu)

if(CUDAToolkit_FOUND)
  add_executable(ringd-engine-cuda main.c device/cuda/context.c device/cuda/memory.c
    device/cuda/program.c)
  target_link_libraries(ringd-engine-cuda PRIVATE rd_engine CUDA::cuda_driver)
  list(APPEND engines ringd-engine-cuda)
endif()

set_target_properties(${engines} PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${RINGD_LIBEXEC_DIR})
