# muster_module(NAME [USES MODULE...]) builds every source of the current folder as the static
# library muster_NAME. USES names the modules below it: includes run only downward.
function(muster_module name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" USES)
  file(GLOB sources CONFIGURE_DEPENDS *.c)
  add_library(muster_${name} STATIC ${sources})
  list(TRANSFORM arg_USES PREPEND muster_)
  target_link_libraries(muster_${name} PUBLIC ${arg_USES} Threads::Threads m)
endfunction()
