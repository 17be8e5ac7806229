# libringd, shared and static, and the files by which pkg-config and CMake find it.

# The unit tests link only this part.
add_library(rd_client_core OBJECT
  base/api.c base/endpoint.c base/fd.c base/queue_limits.c ready_replies.c transport/pending.c)
target_link_libraries(rd_client_core PRIVATE rd_proto)

add_library(rd_client OBJECT
  conn.c connector.c event_reader.c events_address.c messages.c publisher.c queue.c reconnect.c
  subscription.c transports.c wait.c admin/admin.c admin/transfer.c
  transport/batching.c transport/channel.c transport/lane/attach.c transport/lane/lane.c
  transport/socket/plain_stream.c transport/socket/sp_channel.c)
target_link_libraries(rd_client PUBLIC rd_proto Threads::Threads)

# Only a wheel can lack these. What is left out then says so when it is asked for.
if(gnutls_FOUND)
  target_sources(rd_client PRIVATE transport/socket/tls_stream.c)
  target_link_libraries(rd_client PUBLIC PkgConfig::gnutls)
else()
  target_sources(rd_client PRIVATE transport/socket/no_tls.c)
endif()
if(nats_FOUND)
  target_sources(rd_client PRIVATE transport/nats/nats_conn.c)
else()
  target_sources(rd_client PRIVATE transport/nats/no_nats.c)
endif()

add_library(ringd_shared SHARED)
target_link_libraries(ringd_shared PRIVATE rd_client_core rd_client)
# nodelete: its threads, and those of nats.c, would outlive a dlclose().
target_link_options(ringd_shared PRIVATE
  LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/libringd.map LINKER:-z,nodelete)
set_target_properties(ringd_shared PROPERTIES
  EXPORT_NAME ringd
  OUTPUT_NAME ringd
  VERSION ${PROJECT_VERSION}
  SOVERSION 0
  LINK_DEPENDS ${CMAKE_CURRENT_SOURCE_DIR}/libringd.map)

# A wheel needs no more.
if(SKBUILD)
  return()
endif()

# The archive is one object, in which only ringd_* is global, so that no other name can clash with
# a user's. It holds what it needs of proto, so its users link only other projects' libraries.
# objcopy cannot hide a name in code that awaits link-time optimisation, so this link finishes that.
set(objects $<TARGET_OBJECTS:rd_client_core> $<TARGET_OBJECTS:rd_client>)
separate_arguments(link_flags UNIX_COMMAND "${CMAKE_C_FLAGS}")
if(CMAKE_C_COMPILER_ID STREQUAL GNU)
  list(APPEND link_flags -flinker-output=nolto-rel)
endif()
add_custom_command(OUTPUT ringd.o
  COMMAND ${CMAKE_C_COMPILER} ${link_flags} -r -nostdlib -o whole.o
          ${objects} $<TARGET_FILE:rd_proto>
  COMMAND ${CMAKE_OBJCOPY} --wildcard --keep-global-symbol=ringd_* whole.o ringd.o
  DEPENDS rd_client_core rd_client rd_proto ${objects}
  BYPRODUCTS whole.o
  COMMAND_EXPAND_LISTS VERBATIM)

set(static_libraries
  ${gnutls_LINK_LIBRARIES} ${json_LINK_LIBRARIES} ${msgpack_LINK_LIBRARIES} m pthread)
add_library(ringd_static STATIC ${CMAKE_CURRENT_BINARY_DIR}/ringd.o)
set_target_properties(ringd_static PROPERTIES LINKER_LANGUAGE C)
target_link_libraries(ringd_static INTERFACE
  "$<BUILD_INTERFACE:PkgConfig::gnutls;PkgConfig::json;PkgConfig::msgpack;m>"
  "$<INSTALL_INTERFACE:${static_libraries}>")

set_target_properties(ringd_static PROPERTIES
  OUTPUT_NAME ringd
  ARCHIVE_OUTPUT_DIRECTORY ${CMAKE_LIBRARY_OUTPUT_DIRECTORY})

install(TARGETS ringd_shared ringd_static EXPORT ringd
        INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
install(DIRECTORY ${PROJECT_SOURCE_DIR}/include/ringd TYPE INCLUDE)

include(CMakePackageConfigHelpers)
set(package_dir ${CMAKE_INSTALL_LIBDIR}/cmake/ringd)
write_basic_package_version_file(ringdConfigVersion.cmake COMPATIBILITY SameMajorVersion)
install(EXPORT ringd NAMESPACE ringd:: FILE ringdConfig.cmake DESTINATION ${package_dir})
install(FILES ${CMAKE_CURRENT_BINARY_DIR}/ringdConfigVersion.cmake DESTINATION ${package_dir})

# Its paths start from the file's own place, so that an installation or the build tree can move.
string(JOIN " " static_flags ${gnutls_LDFLAGS} ${json_LDFLAGS} ${msgpack_LDFLAGS} -lm -pthread)

file(RELATIVE_PATH include_from_lib ${CMAKE_INSTALL_FULL_LIBDIR} ${CMAKE_INSTALL_FULL_INCLUDEDIR})
configure_file(ringd.pc.in ringd.pc @ONLY)
install(FILES ${CMAKE_CURRENT_BINARY_DIR}/ringd.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)

set(include_from_lib ../include)
configure_file(ringd.pc.in ${CMAKE_LIBRARY_OUTPUT_DIRECTORY}/pkgconfig/ringd.pc @ONLY)
foreach(header ringd/ringd.h ringd/status.h)
  configure_file(${PROJECT_SOURCE_DIR}/include/${header} ${PROJECT_BINARY_DIR}/include/${header}
                 COPYONLY)
endforeach()
