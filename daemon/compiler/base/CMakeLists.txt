add_library(rd_compiler_base STATIC support.c)
target_link_libraries(rd_compiler_base PUBLIC rd_storage rd_yaml)
