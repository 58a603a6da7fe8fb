muster_tests(kernel)
add_subdirectory(variants)

# Every variant that was built, unless this CPU cannot run it.
foreach(isa portable neon sse2 avx2 avx512)
  if(TARGET muster_kernel_${isa})
    add_test(NAME kernel_${isa} COMMAND check_variant ${isa})
    set_tests_properties(kernel_${isa} PROPERTIES ENVIRONMENT MUSTER_ISA=${isa} SKIP_RETURN_CODE 77)
  endif()
endforeach()
