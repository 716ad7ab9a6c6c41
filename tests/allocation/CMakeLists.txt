add_compile_options(-O0)

ferrule_add_gtest(allocation_tests Ferrule::ferrule)
target_include_directories(allocation_tests PRIVATE ../api)
set_target_properties(allocation_tests PROPERTIES ENABLE_EXPORTS ON)
target_compile_definitions(allocation_tests PRIVATE FRL_TARGET_ABI=FRL_ABI_VERSION TEST_PLUGINS="${PROJECT_BINARY_DIR}/tests/plugins")
add_dependencies(allocation_tests versioned_1 simulated contrib_plugin mxnet_plugin)
