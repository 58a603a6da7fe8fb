muster_module(kernel USES base)

include(CheckCSourceCompiles)

# kernel_variant(ISA [FLAG...]) builds the loops against vec/ISA.h, if this compiler can do so for
# this architecture. No other object gets the flags.
function(kernel_variant isa)
  if(NOT isa STREQUAL portable)
    list(JOIN ARGN " " CMAKE_REQUIRED_FLAGS)
    set(CMAKE_REQUIRED_INCLUDES ${CMAKE_CURRENT_SOURCE_DIR})
    set(CMAKE_REQUIRED_QUIET ON)
    check_c_source_compiles("
      #include \"vec/${isa}.h\"
      uint16_t halves[VEC_LANES];
      int main(void) { vec_store_fp16(halves, vec_load_bf16(halves)); return 0; }"
      MUSTER_BUILDS_${isa})
    if(NOT MUSTER_BUILDS_${isa})
      return()
    endif()
  endif()
  message(STATUS "Kernel variant: ${isa}")
  add_library(muster_kernel_${isa} OBJECT loops/loops.c)
  target_compile_definitions(muster_kernel_${isa} PRIVATE VEC_HEADER="kernel/vec/${isa}.h")
  target_compile_options(muster_kernel_${isa} PRIVATE -fno-math-errno ${ARGN})
  target_sources(muster_kernel PRIVATE $<TARGET_OBJECTS:muster_kernel_${isa}>)
  target_compile_definitions(muster_kernel PRIVATE VARIANT_${isa})
endfunction()

kernel_variant(portable)
# They take a sanitizer long to compile, and the builds for fuzzers and threads have no use for them.
if(NOT MUSTER_SANITIZE MATCHES "fuzzer|thread")
  kernel_variant(neon)
  kernel_variant(sse2)
  kernel_variant(avx2 -mavx2 -mfma -mf16c)
  kernel_variant(avx512 -mavx512f)
endif()
