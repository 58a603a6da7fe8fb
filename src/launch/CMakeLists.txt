muster_module(launch USES console diagnose place wire)

# The program carries the ranks' start-up module within it, so that it needs no other file.
file(READ sitecustomize.py hex HEX)
string(REGEX REPLACE ".." "0x\\0," sitecustomize_bytes "${hex}")
configure_file(sitecustomize.h.in sitecustomize.h @ONLY)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS sitecustomize.py)
target_include_directories(muster_launch PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
