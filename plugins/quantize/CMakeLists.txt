# This plugin sees only the public headers, as a third party's does.
find_package(miniz CONFIG REQUIRED)

file(GLOB sources CONFIGURE_DEPENDS *.cpp)
ferrule_add_plugin(quantize ${sources})
target_link_libraries(quantize_plugin PRIVATE miniz::miniz)
target_compile_definitions(quantize_plugin PRIVATE FRL_TARGET_ABI=2)
ferrule_unite_folders(quantize_plugin)
