add_library(rd_manifest STATIC
  arch.c compile.c domain.c expand.c expr.c extends.c include.c launch.c manifest.c model.c
  params.c payloads.c pbtxt.c routes.c schema.c state.c triton.c values.c)
target_link_libraries(rd_manifest PUBLIC rd_yaml rd_proto)
