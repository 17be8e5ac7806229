add_library(rd_yaml STATIC read.c tree.c)
target_link_libraries(rd_yaml PUBLIC rd_proto PRIVATE PkgConfig::yaml)
