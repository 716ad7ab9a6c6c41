# Parts of the host and of the C++ layer that running a graph cannot drive, compiled on their own.
add_compile_options(-O0)

ferrule_add_gtest(runtime_tests Ferrule::plugin)
target_sources(runtime_tests PRIVATE ${PROJECT_SOURCE_DIR}/src/runtime/context/cpu_quota.cpp)
target_include_directories(runtime_tests PRIVATE ${PROJECT_SOURCE_DIR}/src)
