cmake_minimum_required(VERSION 3.25)
project(Ferrule VERSION 0.2.0 DESCRIPTION "A tensor-graph runtime behind a stable C ABI" LANGUAGES C CXX)

option(FERRULE_TESTS "Build the tests and benchmarks" ${PROJECT_IS_TOP_LEVEL})
option(FERRULE_PYTHON "Build the Python package" ON)
option(FERRULE_CUDA "Build the plugin cuda, and the examples' CUDA kernels, if the toolkit is found" ON)
option(FERRULE_UNITY "Compile each folder as one unit" ON)
option(FERRULE_WERROR "Treat compiler warnings as errors" OFF)
option(FERRULE_FUZZ "Build the fuzzer, which needs Clang and AddressSanitizer" OFF)
set(FERRULE_SANITIZE "" CACHE STRING "Sanitizers to build with, as for -fsanitize=")

include(cmake/Settings.cmake)
include(cmake/Dependencies.cmake)
include(cmake/Headers.cmake)
include(cmake/Cuda.cmake)

add_custom_target(product)    # Everything but the tests.
add_custom_target(generated)  # The generated headers, which clang-tidy needs.

add_subdirectory(src)
add_subdirectory(src/cli)
include(cmake/Package.cmake)
add_subdirectory(plugins)
if(NOT FERRULE_SANITIZE)  # Its host has no sanitizer.
  add_subdirectory(bindings/onnxruntime)
endif()
if(NOT SKBUILD)  # A wheel has no examples.
  add_subdirectory(examples)
endif()
if(FERRULE_PYTHON)
  add_subdirectory(bindings/python)
endif()

# After every other install rule, since it works on what those have installed.
add_subdirectory(cmake/bundle)

if(FERRULE_TESTS)
  enable_testing()
  add_subdirectory(tests)
  if(NOT FERRULE_SANITIZE AND NOT CMAKE_CROSSCOMPILING)
    add_subdirectory(bench)
  endif()
endif()
