# ringctl takes the static library, whose NNG dialing it also uses for the admin socket.

add_executable(ringctl
  admin.c bench.c call.c compile.c describe.c draft.c main.c new.c output.c progress.c session.c
  state.c)
target_link_libraries(ringctl PRIVATE ringd_static rd_npy)

rd_stage(templates share/ringd/templates)
install(TARGETS ringctl)
install(DIRECTORY templates DESTINATION share/ringd)
