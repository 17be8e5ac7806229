pkg_check_modules(xxhash REQUIRED libxxhash)

file(GLOB sources CONFIGURE_DEPENDS *.c)
add_library(rd_storage STATIC ${sources})
target_link_libraries(rd_storage PUBLIC rd_proto)
target_include_directories(rd_storage SYSTEM PRIVATE ${xxhash_INCLUDE_DIRS})
