pkg_check_modules(xxhash REQUIRED libxxhash)

add_executable(ringd-compile
  cache.c constants.c cpu.c cuda.c data_file.c diagnose.c generate.c key.c main.c model.c nvrtc.c
  probe.c routes.c stored_kernel.c target.c variables.c)
target_link_libraries(ringd-compile PRIVATE rd_manifest rd_onnx ${CMAKE_DL_LIBS})
target_include_directories(ringd-compile SYSTEM PRIVATE ${xxhash_INCLUDE_DIRS})
set_target_properties(ringd-compile PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${RINGD_LIBEXEC_DIR})
install(TARGETS ringd-compile DESTINATION libexec/ringd)

# One of the places where NVRTC is looked for at run time.
set(toolkit "")
if(CUDAToolkit_FOUND)
  cmake_path(GET CUDAToolkit_BIN_DIR PARENT_PATH toolkit)
endif()
target_compile_definitions(ringd-compile PRIVATE RD_BUILD_CUDA_DIR="${toolkit}")

# Builds the files that match the patterns into the program, named by their paths from `roots`.
function(rd_embed table roots)
  file(GLOB files CONFIGURE_DEPENDS ${ARGN})
  set(output ${CMAKE_CURRENT_BINARY_DIR}/${table}.c)
  add_custom_command(OUTPUT ${output}
    COMMAND ${CMAKE_COMMAND} -DTABLE=${table} -DOUTPUT=${output} "-DROOTS=${roots}"
            "-DFILES=${files}" -P ${CMAKE_CURRENT_SOURCE_DIR}/embed.cmake
    DEPENDS embed.cmake ${files}
    VERBATIM)
  target_sources(ringd-compile PRIVATE ${output})
endfunction()

set(top ${PROJECT_SOURCE_DIR})
rd_embed(rd_runtime_sources "${top}/include;${top}"
  ${top}/include/ringd/status.h ${top}/include/ringd/kernel.h ${top}/include/ringd/kernel/*.h
  ${top}/proto/wire/lane.h ${top}/proto/schema/limits.h ${top}/proto/schema/routes.h
  ${top}/daemon/abi/limits.h ${top}/daemon/abi/control_block.h ${top}/daemon/abi/inbox_layout.h
  ${top}/daemon/abi/changes.h
  ${top}/daemon/dispatch/*.cu ${top}/daemon/dispatch/*.h ${top}/daemon/dispatch/*/*.h)
rd_embed(rd_cuda_shims ${CMAKE_CURRENT_SOURCE_DIR}/shim/cuda shim/cuda/*)
rd_embed(rd_cpu_shims ${CMAKE_CURRENT_SOURCE_DIR}/shim/cpu shim/cpu/*)
