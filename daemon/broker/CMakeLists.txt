add_library(rd_broker STATIC
  address.c attach.c broker.c compile.c config.c control.c engine.c exchange.c kernels.c lanes.c
  lifecycle.c log.c loop.c peers.c pool.c report.c roster.c run.c runtime.c server.c supervisor.c
  transfer.c version.c)
target_link_libraries(rd_broker PUBLIC rd_proto rd_yaml PkgConfig::uv nng::nng Threads::Threads)

add_executable(ringd main.c)
target_link_libraries(ringd PRIVATE rd_broker)
install(TARGETS ringd DESTINATION bin)
