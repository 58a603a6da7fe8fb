# What runs inside a rank. The program carries these files within it, so that it needs no others.

# It is linked against no C library, so its symbols have no versions and any glibc can load it.
# Under the name trap.so, Python would import it in place of trap.py.
add_library(muster_trap MODULE trap.c)
set_target_properties(muster_trap PROPERTIES PREFIX "" OUTPUT_NAME muster-trap SKIP_BUILD_RPATH ON)
target_compile_options(muster_trap PRIVATE
  -fno-sanitize=all -fno-stack-protector -U_FORTIFY_SOURCE -fasynchronous-unwind-tables)
target_link_options(muster_trap PRIVATE -fno-sanitize=all -nostdlib -s -Wl,--hash-style=both)
target_link_libraries(muster_trap PRIVATE gcc)

file(GLOB scripts CONFIGURE_DEPENDS *.py)
add_custom_command(OUTPUT files.c
  COMMAND ${CMAKE_COMMAND} "-DFILES=${scripts};$<TARGET_FILE:muster_trap>" -DOUTPUT=files.c
    -P ${CMAKE_CURRENT_SOURCE_DIR}/embed.cmake
  DEPENDS ${scripts} muster_trap embed.cmake
  VERBATIM)
add_library(muster_inside STATIC ${CMAKE_CURRENT_BINARY_DIR}/files.c)
