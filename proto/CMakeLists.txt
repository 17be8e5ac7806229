file(GLOB sources CONFIGURE_DEPENDS *.c)
add_library(rd_proto STATIC ${sources})
target_link_libraries(rd_proto PUBLIC PkgConfig::msgpack PkgConfig::json m)
