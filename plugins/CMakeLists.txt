# First-party plugins. They are installed under the library folder, where they are found by name.

# Adds the target NAME_plugin, which builds NAME.so from the remaining arguments. A file NAME.ops in its folder lists the
# ops for which it loads itself.
function(ferrule_add_plugin name)
  add_library(${name}_plugin MODULE ${ARGN})
  target_link_libraries(${name}_plugin PRIVATE Ferrule::plugin)
  set_target_properties(${name}_plugin PROPERTIES
    PREFIX "" OUTPUT_NAME ${name} LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib/ferrule INSTALL_RPATH_USE_LINK_PATH ON)
  ferrule_link_own_runtime(${name}_plugin)
  if(NOT FERRULE_SANITIZE)
    target_sources(${name}_plugin PRIVATE ${CMAKE_CURRENT_FUNCTION_LIST_DIR}/own_runtime.cpp)
  endif()
  add_dependencies(product ${name}_plugin)
  install(TARGETS ${name}_plugin DESTINATION ${CMAKE_INSTALL_LIBDIR}/ferrule)
  if(EXISTS ${CMAKE_CURRENT_SOURCE_DIR}/${name}.ops)
    configure_file(${name}.ops ${PROJECT_BINARY_DIR}/lib/ferrule/${name}.ops COPYONLY)
    install(FILES ${name}.ops DESTINATION ${CMAKE_INSTALL_LIBDIR}/ferrule)
  endif()
endfunction()

# The same for a plugin that is all the sources of its folder, and whose ops a model's file can reach.
function(ferrule_add_op_plugin name)
  file(GLOB sources CONFIGURE_DEPENDS *.cpp)
  ferrule_add_plugin(${name} ${sources})
  target_compile_definitions(${name}_plugin PRIVATE FRL_TARGET_ABI=2)
  ferrule_unite_folders(${name}_plugin)
  ferrule_guide_fuzzer(${name}_plugin)
endfunction()

file(GLOB lists CONFIGURE_DEPENDS */CMakeLists.txt)
foreach(list IN LISTS lists)
  cmake_path(GET list PARENT_PATH folder)
  add_subdirectory(${folder})
endforeach()
