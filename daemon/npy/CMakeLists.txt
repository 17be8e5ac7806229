add_library(rd_npy STATIC header.c npy.c)
target_link_libraries(rd_npy PUBLIC rd_proto)
