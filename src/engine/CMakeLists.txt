muster_module(engine USES store plan kernel config base)
# Before glibc 2.34, timer_create() has a library of its own.
target_link_libraries(muster_engine PUBLIC rt)
