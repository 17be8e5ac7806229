# Other builds only compile the targets, so that the warnings and the linters see them.
set(targets control frame manifest npy payload snapshot)

if(NOT RINGD_SANITIZE MATCHES fuzzer-no-link)
  list(TRANSFORM targets APPEND .c)
  add_library(fuzz_targets OBJECT ${targets})
  target_link_libraries(fuzz_targets PRIVATE rd_manifest)
  return()
endif()

add_custom_target(fuzzers)
foreach(target IN LISTS targets)
  add_executable(fuzz-${target} ${target}.c)
  target_link_libraries(fuzz-${target} PRIVATE rd_snapshot rd_manifest rd_npy)
  target_link_options(fuzz-${target} PRIVATE -fsanitize=fuzzer)
  add_dependencies(fuzzers fuzz-${target})
endforeach()
target_sources(fuzz-payload PRIVATE ../unit/random_schema.c)
