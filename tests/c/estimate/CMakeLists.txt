muster_tests(estimate)

add_library(fake_nvml MODULE fake_nvml.c)
set_target_properties(fake_nvml PROPERTIES OUTPUT_NAME nvidia-ml SUFFIX .so.1)
add_dependencies(test_estimate_capacity fake_nvml)
set_tests_properties(estimate_capacity PROPERTIES
  ENVIRONMENT LD_LIBRARY_PATH=${CMAKE_CURRENT_BINARY_DIR})
