pkg_check_modules(xxhash REQUIRED libxxhash)

file(GLOB sources CONFIGURE_DEPENDS *.c)
add_library(rd_snapshot STATIC ${sources})
target_link_libraries(rd_snapshot PUBLIC rd_proto)
target_include_directories(rd_snapshot SYSTEM PRIVATE ${xxhash_INCLUDE_DIRS})
