# Writes OUTPUT, a C file that defines TABLE: each of FILES, under its path from the first of ROOTS
# that holds it.

set(arrays "")
set(rows "")
set(index 0)
foreach(path IN LISTS FILES)
  foreach(root IN LISTS ROOTS)
    cmake_path(IS_PREFIX root "${path}" inside)
    if(inside)
      file(RELATIVE_PATH name "${root}" "${path}")
      break()
    endif()
  endforeach()
  file(READ "${path}" hex HEX)
  string(REGEX REPLACE "(..)" "0x\\1," bytes "${hex}")
  string(APPEND arrays "static const unsigned char file${index}[] = {${bytes}0};\n")
  string(APPEND rows "    {\"${name}\", (const char *)file${index}},\n")
  math(EXPR index "${index} + 1")
endforeach()

file(WRITE "${OUTPUT}" "#include \"daemon/compiler/job.h\"\n\n${arrays}\n"
                       "const struct rd_source ${TABLE}[] = {\n${rows}    {0},\n};\n")
