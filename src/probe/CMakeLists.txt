muster_module(probe USES base)
target_link_libraries(muster_probe PUBLIC ${CMAKE_DL_LIBS})
