add_compile_definitions(SOURCE_DIR="${PROJECT_SOURCE_DIR}")
muster_tests(config)

add_subdirectory(${PROJECT_SOURCE_DIR}/tests/fuzz ${PROJECT_BINARY_DIR}/tests/fuzz)
