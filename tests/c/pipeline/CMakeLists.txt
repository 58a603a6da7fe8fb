muster_tests(pipeline)
if(MUSTER_SANITIZE)
  target_compile_definitions(test_pipeline_schedules PRIVATE TAKES_SAMPLE)
endif()
