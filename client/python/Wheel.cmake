# What a wheel holds beside the Python sources: the extension, and in ringd/lib/ every library
# that it loads beyond glibc.

# Unlike a RUNPATH, an RPATH also serves the libraries that those libraries load.
set_target_properties(ringd_python PROPERTIES INSTALL_RPATH "$ORIGIN/lib")
# It needs an entry for RPATH_SET to replace, even if all that it loads is the system's.
set_target_properties(ringd_shared PROPERTIES BUILD_RPATH "$ORIGIN")
foreach(target ringd_python ringd_shared)
  set_target_properties(${target} PROPERTIES INSTALL_RPATH_USE_LINK_PATH OFF)
  target_link_options(${target} PRIVATE LINKER:--disable-new-dtags)
endforeach()

install(TARGETS ringd_python DESTINATION ringd COMPONENT wheel)

# A wheel cannot hold links, so each library is stored under the name that it is loaded by.
install(CODE [[
  file(GET_RUNTIME_DEPENDENCIES
    LIBRARIES $<TARGET_FILE:ringd_shared>
    RESOLVED_DEPENDENCIES_VAR libraries
    PRE_EXCLUDE_REGEXES "^ld-linux" "^lib(c|m|dl|rt|pthread|nsl|gcc_s)\\.so")
  set(lib $ENV{DESTDIR}${CMAKE_INSTALL_PREFIX}/ringd/lib)
  file(MAKE_DIRECTORY ${lib})
  foreach(library IN LISTS libraries ITEMS $<TARGET_SONAME_FILE:ringd_shared>)
    get_filename_component(name ${library} NAME)
    file(COPY_FILE ${library} ${lib}/${name})
  endforeach()
  file(RPATH_SET FILE ${lib}/$<TARGET_SONAME_FILE_NAME:ringd_shared> NEW_RPATH "$ORIGIN")
]] COMPONENT wheel)
