add_library(rd_yaml STATIC arena.c nodes.c read.c tree.c)
target_link_libraries(rd_yaml PUBLIC rd_proto PRIVATE PkgConfig::yaml)
