# ringctl takes the static library, whose NNG dialing it also uses for the admin socket.

file(GLOB sources CONFIGURE_DEPENDS *.c)
add_executable(ringctl ${sources})
target_link_libraries(ringctl PRIVATE ringd_static rd_npy)

rd_stage(templates share/ringd/templates)
install(TARGETS ringctl)
install(DIRECTORY templates DESTINATION share/ringd)
