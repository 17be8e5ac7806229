# ringctl takes the library's objects, as it also uses its channel for the admin socket.

file(GLOB sources CONFIGURE_DEPENDS *.c)
add_executable(ringctl ${sources})
target_link_libraries(ringctl PRIVATE rd_client_core rd_client rd_proto)

rd_stage(templates share/ringd/templates)
install(TARGETS ringctl)
install(DIRECTORY templates DESTINATION share/ringd)
