# Tests of the library through its public headers. Nothing here is hot, so it is not optimised, and builds sooner.
add_compile_options(-O0)

ferrule_add_gtest(api_tests Ferrule::ferrule ${CMAKE_DL_LIBS})
target_sources(api_tests PRIVATE gradient_from_c.c)
target_compile_definitions(api_tests PRIVATE FRL_TARGET_ABI=FRL_ABI_VERSION TEST_PLUGINS="${PROJECT_BINARY_DIR}/tests/plugins")

# Two builds of one plugin, which differ in the number that their op gives.
foreach(version 1 2)
  add_library(versioned_${version} MODULE plugins/versioned.c)
  target_link_libraries(versioned_${version} PRIVATE Ferrule::plugin)
  target_compile_definitions(versioned_${version} PRIVATE VERSION=${version})
  set_target_properties(versioned_${version} PROPERTIES
    PREFIX "" LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests/plugins)
  add_dependencies(api_tests versioned_${version})
endforeach()
