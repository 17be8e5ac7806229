file(GLOB sources CONFIGURE_DEPENDS *.c)
list(FILTER sources EXCLUDE REGEX "/main\\.c$")
add_library(rd_broker STATIC ${sources})
target_link_libraries(rd_broker PUBLIC rd_proto rd_snapshot rd_yaml PkgConfig::uv nng::nng Threads::Threads)
target_link_libraries(rd_broker PRIVATE PkgConfig::systemd)

add_executable(ringd main.c)
target_link_libraries(ringd PRIVATE rd_broker)
install(TARGETS ringd DESTINATION bin)
