# muster_module(NAME [USES MODULE...]) builds every source of the current folder as the static
# library muster_NAME. USES names the modules below it: includes run only downward.
function(muster_module name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" USES)
  file(GLOB sources CONFIGURE_DEPENDS *.c)
  add_library(muster_${name} STATIC ${sources})
  list(TRANSFORM arg_USES PREPEND muster_)
  target_link_libraries(muster_${name} PUBLIC ${arg_USES} Threads::Threads m)
endfunction()

# muster_embed(TARGET FILE) lets TARGET's sources write {#include "FILE.inc"} for FILE's bytes. FILE
# must be ASCII.
function(muster_embed target file)
  file(READ ${file} hex HEX)
  string(REGEX REPLACE ".." "0x\\0," bytes "${hex}")
  file(CONFIGURE OUTPUT ${file}.inc CONTENT "${bytes}\n")
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${file})
  target_include_directories(${target} PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
endfunction()
