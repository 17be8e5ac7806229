# Other builds only compile the targets, so that the warnings and the linters see them.
set(targets
  attach config control frame grpc infer journal json lane manifest npy onnx payload snapshot
  stored)

set_source_files_properties(journal.c PROPERTIES
  COMPILE_DEFINITIONS RD_SOURCE_DIR="${PROJECT_SOURCE_DIR}")

if(NOT RINGD_SANITIZE MATCHES fuzzer-no-link)
  list(TRANSFORM targets APPEND .c)
  add_library(fuzz_targets OBJECT ${targets})
  target_link_libraries(fuzz_targets PRIVATE rd_broker rd_manifest rd_onnx)
  return()
endif()

add_custom_target(fuzzers)
foreach(target IN LISTS targets)
  add_executable(fuzz-${target} ${target}.c)
  target_link_libraries(fuzz-${target} PRIVATE rd_storage rd_manifest)
  target_link_options(fuzz-${target} PRIVATE -fsanitize=fuzzer)
  add_dependencies(fuzzers fuzz-${target})
endforeach()
target_link_libraries(fuzz-attach PRIVATE rd_broker)
target_link_libraries(fuzz-config PRIVATE rd_broker -Wl,--wrap=getaddrinfo,--wrap=fopen,--wrap=scandir)
target_link_libraries(fuzz-control PRIVATE rd_broker)
target_link_libraries(fuzz-grpc PRIVATE rd_broker)
target_link_libraries(fuzz-infer PRIVATE rd_broker)
target_sources(fuzz-infer PRIVATE ../unit/random_schema.c)
target_link_libraries(fuzz-onnx PRIVATE rd_onnx -Wl,--wrap=rd_write_file)
target_sources(fuzz-payload PRIVATE ../unit/random_schema.c)

set(compiler ${PROJECT_SOURCE_DIR}/daemon/compiler)
target_sources(fuzz-stored PRIVATE ${compiler}/data_file.c ${compiler}/stored_kernel.c)
target_link_libraries(fuzz-stored PRIVATE rd_compiler_base)
foreach(name chdir mkdir symlink rd_remove_tree rd_write_file)
  target_link_options(fuzz-stored PRIVATE -Wl,--wrap=${name})
endforeach()

rd_add_rig(fuzz-lane "-fsanitize=${RINGD_SANITIZE} -fno-sanitize=function,vptr \
-fno-sanitize-recover=all -Dclock_gettime=probe_clock -Dsched_yield=probe_yield")
