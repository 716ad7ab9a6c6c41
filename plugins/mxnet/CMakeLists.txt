file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
ferrule_add_plugin(mxnet ${sources})
ferrule_unite_folders(mxnet_plugin)
target_include_directories(mxnet_plugin PRIVATE .)
target_compile_options(mxnet_plugin PRIVATE $<$<CONFIG:Release>:-O1>)  # Nothing here is a hot loop.
target_link_libraries(mxnet_plugin PRIVATE nlohmann_json::nlohmann_json ferrule_catcher ${CMAKE_DL_LIBS})
ferrule_precompile_headers(mxnet_plugin <ferrule/plugin.hpp>)
ferrule_guide_fuzzer(mxnet_plugin COMPARISONS)
