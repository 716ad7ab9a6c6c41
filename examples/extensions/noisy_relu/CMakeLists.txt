cmake_minimum_required(VERSION 3.25)
project(noisy_relu LANGUAGES CXX)

if(PROJECT_IS_TOP_LEVEL)
  find_package(Ferrule CONFIG REQUIRED)
endif()

add_library(noisy_relu MODULE noisy_relu.cpp)
target_link_libraries(noisy_relu PRIVATE Ferrule::plugin)
set_target_properties(noisy_relu PROPERTIES PREFIX "")

# With nvcc, the same library gets CUDA kernels. The CUDA runtime is linked statically, so it still loads anywhere.
include(CheckLanguage)
check_language(CUDA)
if(CMAKE_CUDA_COMPILER)
  enable_language(CUDA)
  target_sources(noisy_relu PRIVATE kernels.cu)
  target_compile_definitions(noisy_relu PRIVATE WITH_CUDA)
  set_target_properties(noisy_relu PROPERTIES CUDA_ARCHITECTURES "75-virtual;90-real" CUDA_RUNTIME_LIBRARY Static)
endif()
