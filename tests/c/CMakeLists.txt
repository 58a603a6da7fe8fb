find_library(CMOCKA_LIBRARY cmocka REQUIRED)
include_directories(${CMAKE_CURRENT_SOURCE_DIR})

# muster_tests(MODULE) makes a test MODULE_NAME of every test_NAME.c in the current folder.
function(muster_tests module)
  file(GLOB sources CONFIGURE_DEPENDS test_*.c)
  foreach(source ${sources})
    string(REGEX REPLACE ".*/test_(.*)\\.c$" "${module}_\\1" name ${source})
    add_executable(test_${name} ${source})
    target_link_libraries(test_${name} muster_${module} ${CMOCKA_LIBRARY} ${ARGN})
    add_test(NAME ${name} COMMAND test_${name})
  endforeach()
endfunction()

file(GLOB module_lists CONFIGURE_DEPENDS */CMakeLists.txt)
foreach(module_list ${module_lists})
  get_filename_component(folder ${module_list} DIRECTORY)
  add_subdirectory(${folder})
endforeach()
