# Of the host, this plugin sees only the public headers, as a third party's does.
file(GLOB sources CONFIGURE_DEPENDS *.cpp)
ferrule_add_plugin(quantize ${sources})
target_link_libraries(quantize_plugin PRIVATE ferrule_zip)
target_compile_definitions(quantize_plugin PRIVATE FRL_TARGET_ABI=2)
ferrule_unite_folders(quantize_plugin)
