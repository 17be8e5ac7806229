# What an installation holds beside the programs and libringd. Nothing in it names its prefix.

install(DIRECTORY daemon/kernels DESTINATION share/ringd)
install(FILES config/ringd.yaml config/alerts.yaml DESTINATION share/ringd)
install(DIRECTORY docs/ TYPE DOC)
install(FILES CHANGELOG.md TYPE DOC)
foreach(name scale pagerank heat accounts)
  install(DIRECTORY client/examples/${name} DESTINATION ${CMAKE_INSTALL_DOCDIR}/examples)
endforeach()
install(FILES packaging/ringctl.bash DESTINATION share/bash-completion/completions RENAME ringctl)

set(engines ringd-engine-cpu)
if(CUDAToolkit_FOUND)
  list(APPEND engines ringd-engine-cuda)
endif()
install(TARGETS ${engines} DESTINATION libexec/ringd)

# ---- Private libraries ----

set_property(TARGET ringd_shared PROPERTY INSTALL_RPATH "$ORIGIN/ringd")
set_property(TARGET ${engines} ringd-compile
             PROPERTY INSTALL_RPATH "$ORIGIN/../../${RINGD_PRIVATE_LIBDIR}")

if(NNG_PRIVATE)
  file(GLOB libraries ${NNG_DIR}/libnng.so.* ${NNG_DIR}/libmbed*.so.*)
  install(FILES ${libraries} DESTINATION ${RINGD_PRIVATE_LIBDIR})
  foreach(name nng mbedtls)
    install(DIRECTORY ${NNG_DIR}/../share/licenses/${name}
            DESTINATION ${CMAKE_INSTALL_DOCDIR}/licenses OPTIONAL)
  endforeach()
endif()

# ---- systemd: the template is the plain unit, and what sets an instance apart ----

set(parts systemd/ringd.service systemd/instance.conf)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${parts})
file(READ systemd/ringd.service unit)
file(READ systemd/instance.conf instance)
file(WRITE ${PROJECT_BINARY_DIR}/ringd@.service "${unit}${instance}")
install(FILES systemd/ringd.service systemd/ringd-nvidia.service
              ${PROJECT_BINARY_DIR}/ringd@.service
        DESTINATION lib/systemd/system)
install(FILES systemd/sysusers.conf DESTINATION lib/sysusers.d RENAME ringd.conf)

# ---- Manual pages ----

find_package(Python QUIET COMPONENTS Interpreter)
find_program(LOWDOWN lowdown)
if(Python_Interpreter_FOUND AND LOWDOWN AND NOT RINGD_SANITIZE AND NOT CMAKE_CROSSCOMPILING)
  set(pages ${PROJECT_BINARY_DIR}/share/man)
  file(GLOB inputs CONFIGURE_DEPENDS docs/*.md packaging/*.py include/ringd/*.h config/ringd.yaml)
  add_custom_command(OUTPUT ${pages}/man1/ringctl.1
    COMMAND ${CMAKE_COMMAND} -E rm -rf ${pages}
    COMMAND Python::Interpreter -B ${PROJECT_SOURCE_DIR}/packaging/manpages.py
            ${CMAKE_RUNTIME_OUTPUT_DIRECTORY} ${pages}
    DEPENDS ringd ringctl ${inputs}
    VERBATIM)
  add_custom_target(manpages ALL DEPENDS ${pages}/man1/ringctl.1)
  install(DIRECTORY ${pages}/ TYPE MAN)
endif()
