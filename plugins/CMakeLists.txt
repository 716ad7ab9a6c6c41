# First-party plugins. They are installed under the library folder, where they are found by name.

# Adds the target NAME_plugin, which builds NAME.so from the remaining arguments.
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
endfunction()

file(GLOB lists CONFIGURE_DEPENDS */CMakeLists.txt)
foreach(list IN LISTS lists)
  cmake_path(GET list PARENT_PATH folder)
  add_subdirectory(${folder})
endforeach()
