add_compile_definitions(CAUSES_PATH="${PROJECT_SOURCE_DIR}/docs/causes.md")
muster_tests(diagnose)
