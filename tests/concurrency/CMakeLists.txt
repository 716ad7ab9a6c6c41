# The tests in which threads meet. They are all that the preset tsan builds and runs.
add_compile_options(-O0)

ferrule_add_gtest(concurrency_tests Ferrule::ferrule)
add_dependencies(concurrency_tests versioned_1 versioned_2 softshrink simulated)
target_include_directories(concurrency_tests PRIVATE ../api)
target_compile_definitions(concurrency_tests PRIVATE
  TEST_PLUGINS="${PROJECT_BINARY_DIR}/tests/plugins" EXAMPLE_PLUGINS="${PROJECT_BINARY_DIR}/examples")
if(FERRULE_SANITIZE)
  target_compile_definitions(concurrency_tests PRIVATE SANITIZED_HEAP)
endif()
if(CMAKE_CROSSCOMPILING)
  target_compile_definitions(concurrency_tests PRIVATE EMULATED)
endif()
