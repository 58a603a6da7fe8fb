# Part of the main build, and also a project of its own, for tests/c/run-variants: that one holds
# the kernels alone, so that a cross compiler needs no library but its libc.
if(CMAKE_SOURCE_DIR STREQUAL CMAKE_CURRENT_SOURCE_DIR)
  cmake_minimum_required(VERSION 3.18)
  project(muster_variants LANGUAGES C)
  get_filename_component(PROJECT_SOURCE_DIR ../../../.. ABSOLUTE)
  include(${PROJECT_SOURCE_DIR}/cmake/Flags.cmake)
  include(${PROJECT_SOURCE_DIR}/cmake/Modules.cmake)
  add_subdirectory(${PROJECT_SOURCE_DIR}/src/base base)
  add_subdirectory(${PROJECT_SOURCE_DIR}/src/kernel kernel)
endif()

add_library(variant_checks OBJECT casts.c main.c norms.c spec.c trial.c updates.c)
add_executable(check_variant)
target_link_libraries(check_variant variant_checks muster_kernel)

# Built only on request. Its own objects come first, so the linker leaves the library's out.
add_executable(check_simde EXCLUDE_FROM_ALL
  simde/variant.c ${PROJECT_SOURCE_DIR}/src/kernel/loops/loops.c)
target_compile_definitions(check_simde PRIVATE VEC_HEADER="kernel/vec/avx512.h")
target_compile_options(check_simde PRIVATE -O1 -Wno-psabi)
target_include_directories(check_simde SYSTEM PRIVATE simde)
target_link_libraries(check_simde variant_checks muster_kernel)
