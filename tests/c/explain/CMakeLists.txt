add_compile_definitions(CASES_PATH="${CMAKE_CURRENT_SOURCE_DIR}/cases.txt")
muster_tests(explain)
