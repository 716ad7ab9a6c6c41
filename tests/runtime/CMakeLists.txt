# Parts of the host and of the C++ layer that running a graph cannot drive, compiled on their own.
add_compile_options(-O0)

ferrule_add_gtest(runtime_tests Ferrule::plugin ferrule_platform)
target_include_directories(runtime_tests PRIVATE ${PROJECT_SOURCE_DIR}/src)
