# Each folder of extensions/ is a project of its own. Here they are built together, into one folder of plugins.
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/examples)

if(FERRULE_CUDA_FOUND)
  set(CMAKE_CUDA_COMPILER ${CUDAToolkit_NVCC_EXECUTABLE} CACHE FILEPATH "The examples' CUDA compiler")
  set(CMAKE_CUDA_HOST_COMPILER ${CMAKE_CXX_COMPILER})
  enable_language(CUDA)
else()
  set(CMAKE_CUDA_COMPILER NOTFOUND)  # So that no example looks for one.
endif()

file(GLOB projects CONFIGURE_DEPENDS extensions/*/CMakeLists.txt)
foreach(project IN LISTS projects)
  cmake_path(GET project PARENT_PATH folder)
  add_subdirectory(${folder})
  get_directory_property(targets DIRECTORY ${folder} BUILDSYSTEM_TARGETS)
  if(targets)
    add_dependencies(product ${targets})
  endif()
endforeach()

foreach(client run_model embed)
  add_executable(${client} clients/${client}.c)
  target_link_libraries(${client} PRIVATE Ferrule::ferrule)
  set_target_properties(${client} PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/examples)
  add_dependencies(product ${client})
endforeach()
