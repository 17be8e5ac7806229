# How every C file is compiled: the language, the warnings and the sanitizers.

set(CMAKE_C_STANDARD 11)
set(CMAKE_C_STANDARD_REQUIRED ON)
set(CMAKE_C_EXTENSIONS OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)

add_compile_definitions(_GNU_SOURCE RINGD_VERSION="${PROJECT_VERSION}")
include_directories(${PROJECT_SOURCE_DIR} ${PROJECT_SOURCE_DIR}/include)

add_compile_options(-Wall -Wextra -Wshadow -Wstrict-prototypes -Wmissing-prototypes -Wvla)
if(RINGD_WERROR)
  add_compile_options(-Werror)
endif()

if(RINGD_SANITIZE)
  # A report that does not end the program would not fail its test. Lines are all that it needs of
  # the debugging information.
  add_compile_options(-fsanitize=${RINGD_SANITIZE} -fno-sanitize-recover=all
                      -fno-omit-frame-pointer)
  set(CMAKE_C_FLAGS_RELWITHDEBINFO "-O1 -g1")
  # Programs have the runtimes built in, and lend them to libringd. That is Clang's way. GCC's
  # shared ones double what each of the tests' thousands of processes takes to start and to exit.
  set(runtimes -fsanitize=${RINGD_SANITIZE})
  if(CMAKE_C_COMPILER_ID STREQUAL GNU)
    list(APPEND runtimes -static-libasan -static-libubsan)
  endif()
  add_link_options("$<$<STREQUAL:$<TARGET_PROPERTY:TYPE>,EXECUTABLE>:${runtimes}>")
endif()

# Criterion's assertions take far longer to optimise than to run.
function(rd_leave_tests_unoptimised)
  list(FILTER ARGN INCLUDE REGEX "_test\\.c$")
  set_source_files_properties(${ARGN} PROPERTIES COMPILE_OPTIONS -O0)
endfunction()
