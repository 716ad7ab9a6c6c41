# The public headers, and what a plugin needs to build against them.
include(GNUInstallDirs)

add_library(ferrule_headers INTERFACE)
target_include_directories(ferrule_headers INTERFACE
  $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include/c_api>
  $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/bindings/cpp/include>
  $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
target_link_libraries(ferrule_headers INTERFACE $<BUILD_INTERFACE:dlpack::dlpack>)
target_compile_features(ferrule_headers INTERFACE c_std_99 cxx_std_20)

add_library(ferrule_plugin INTERFACE)
add_library(Ferrule::plugin ALIAS ferrule_plugin)
target_link_libraries(ferrule_plugin INTERFACE ferrule_headers)
target_compile_options(ferrule_plugin INTERFACE
  $<IF:$<COMPILE_LANG_AND_ID:CUDA,NVIDIA>,-Xcompiler=-fvisibility=hidden,-fvisibility=hidden>)
target_link_options(ferrule_plugin INTERFACE
  $<BUILD_INTERFACE:LINKER:--version-script=${PROJECT_SOURCE_DIR}/cmake/plugin.map>
  $<INSTALL_INTERFACE:LINKER:--version-script=$<INSTALL_PREFIX>/${CMAKE_INSTALL_LIBDIR}/cmake/Ferrule/plugin.map>)

# Makes every C++ file below the current folder a part of the built-in plugin. Like any other plugin, it sees the public
# headers and its own folder, and nothing of the host.
function(ferrule_add_builtin name)
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
  add_library(${name} OBJECT ${sources})
  target_include_directories(${name} PRIVATE .)
  target_compile_definitions(${name} PRIVATE FRL_TARGET_ABI=FRL_ABI_VERSION)
  target_link_libraries(${name} PRIVATE ferrule_headers ${ARGN})
  ferrule_unite_folders(${name})
  ferrule_precompile_headers(${name} <ferrule/plugin.hpp>)
endfunction()
