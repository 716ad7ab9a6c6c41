# The plugin needs only the toolkit's headers. It opens the libraries, and compiles its kernels, when a device is used.
if(NOT FERRULE_CUDA_FOUND)
  return()
endif()

# Each file of kernels/ becomes an entry of a table: its name, and its text.
file(GLOB kernels CONFIGURE_DEPENDS kernels/*)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${kernels})
set(table "")
foreach(kernel IN LISTS kernels)
  cmake_path(GET kernel FILENAME name)
  file(READ ${kernel} text)
  string(REPLACE "#pragma once" "" text "${text}")
  string(APPEND table "{\"${name}\", R\"kernel(\n#line 1 \"${name}\"\n${text})kernel\"},\n")
endforeach()
file(CONFIGURE OUTPUT generated/kernels.inc CONTENT "@table@" @ONLY)

file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
ferrule_add_plugin(cuda ${sources})
ferrule_unite_folders(cuda_plugin)
target_include_directories(cuda_plugin PRIVATE . ${CMAKE_CURRENT_BINARY_DIR}/generated)
target_include_directories(cuda_plugin SYSTEM PRIVATE ${CUDAToolkit_INCLUDE_DIRS} ${CUDNN_INCLUDE_DIR})
target_link_libraries(cuda_plugin PRIVATE ferrule_platform ${CMAKE_DL_LIBS})
target_compile_options(cuda_plugin PRIVATE -O1)  # Nearly all of it runs once for each plan.
target_compile_definitions(cuda_plugin PRIVATE FRL_TARGET_ABI=2)
