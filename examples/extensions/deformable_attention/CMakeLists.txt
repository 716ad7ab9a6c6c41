cmake_minimum_required(VERSION 3.25)
project(deformable_attention LANGUAGES CXX)

if(PROJECT_IS_TOP_LEVEL)
  find_package(Ferrule CONFIG REQUIRED)
endif()

add_library(deformable_attention MODULE deformable_attention.cpp)
target_link_libraries(deformable_attention PRIVATE Ferrule::plugin)
set_target_properties(deformable_attention PROPERTIES PREFIX "")

# With nvcc, the same library gets CUDA kernels. The CUDA runtime is linked statically, so it still loads anywhere.
include(CheckLanguage)
check_language(CUDA)
if(CMAKE_CUDA_COMPILER)
  enable_language(CUDA)
  target_sources(deformable_attention PRIVATE kernels.cu)
  target_compile_definitions(deformable_attention PRIVATE WITH_CUDA)
  set_target_properties(deformable_attention PROPERTIES CUDA_ARCHITECTURES "75-virtual;90-real" CUDA_RUNTIME_LIBRARY Static)
endif()
