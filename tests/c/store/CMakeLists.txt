add_library(store_sample STATIC sample.c)
target_link_libraries(store_sample muster_store)
muster_tests(store store_sample)
target_link_options(test_store_steps PRIVATE
  LINKER:--wrap=renameat,--wrap=unlinkat,--wrap=mkdirat,--wrap=pwrite,--wrap=fsync)
