# Writes OUTPUT, the table of files.h, from the list FILES.
set(arrays "")
set(rows "")
foreach(path IN LISTS FILES)
  get_filename_component(name "${path}" NAME)
  string(MAKE_C_IDENTIFIER "${name}" array)
  file(READ "${path}" hex HEX)
  string(REGEX REPLACE ".." "0x\\0," bytes "${hex}")
  string(APPEND arrays "static const unsigned char ${array}[] = {${bytes}0};\n")
  string(APPEND rows "    {\"${name}\", ${array}, sizeof ${array} - 1},\n")
endforeach()
file(WRITE "${OUTPUT}" "#include \"inside/files.h\"\n\n${arrays}\n"
  "const inside_file INSIDE_FILES[] = {\n${rows}    {NULL, NULL, 0},\n};\n")
