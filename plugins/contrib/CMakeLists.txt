file(GLOB sources CONFIGURE_DEPENDS *.cpp)
ferrule_add_plugin(contrib ${sources})
target_link_libraries(contrib_plugin PRIVATE ferrule_kernels)
target_compile_definitions(contrib_plugin PRIVATE FRL_TARGET_ABI=2)
ferrule_unite_folders(contrib_plugin)

configure_file(contrib.ops ${PROJECT_BINARY_DIR}/lib/ferrule/contrib.ops COPYONLY)
install(FILES contrib.ops DESTINATION ${CMAKE_INSTALL_LIBDIR}/ferrule)
