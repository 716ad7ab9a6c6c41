# The plugin cuda as it ships, on an emulator that stands in for NVIDIA's libraries. See docs/cuda.md.
find_library(CUDNN_LIBRARY cudnn HINTS ${CUDAToolkit_LIBRARY_DIR} REQUIRED)
find_file(CUDA_DRIVER_STUB libcuda.so HINTS ${CUDAToolkit_LIBRARY_DIR}/stubs NO_DEFAULT_PATH REQUIRED)
set(folder ${PROJECT_BINARY_DIR}/tests/cuda)
file(MAKE_DIRECTORY ${folder}/stub)
file(CREATE_LINK ${CUDA_DRIVER_STUB} ${folder}/stub/libcuda.so.1 SYMBOLIC)

file(GLOB sources CONFIGURE_DEPENDS emulator/*.cpp)
add_library(cuda_emulator SHARED ${sources})
ferrule_unite_folders(cuda_emulator)
set_target_properties(cuda_emulator PROPERTIES
  CXX_VISIBILITY_PRESET default LIBRARY_OUTPUT_DIRECTORY ${folder} LINK_DEPENDS ${CMAKE_CURRENT_SOURCE_DIR}/emulator/intrinsics.cuh)
target_include_directories(cuda_emulator SYSTEM PUBLIC ${CUDAToolkit_INCLUDE_DIRS} ${CUDNN_INCLUDE_DIR})
target_compile_definitions(cuda_emulator PRIVATE
  HOST_COMPILER="${CMAKE_CXX_COMPILER}" EMULATOR_SOURCES="${CMAKE_CURRENT_SOURCE_DIR}/emulator" DRIVER_STUB="${CUDA_DRIVER_STUB}")
target_compile_options(cuda_emulator PRIVATE -fcf-protection=none)  # Fibers switch stacks.
# Whatever the emulator does not define itself is found in the real libraries.
target_link_options(cuda_emulator PRIVATE LINKER:--no-as-needed LINKER:-Bsymbolic)
target_link_libraries(cuda_emulator PRIVATE CUDA::nvrtc CUDA::cublasLt ${CUDNN_LIBRARY} ${CMAKE_DL_LIBS})
add_custom_command(TARGET cuda_emulator POST_BUILD COMMAND ${CMAKE_COMMAND} -E rm -rf ${folder}/cache)

# The CUDA runtime does not work on the emulator, so the examples' .cu files are built again as C++.
foreach(example deformable_attention noisy_relu)
  set(kernels ${CMAKE_CURRENT_BINARY_DIR}/${example}_kernels.cpp)
  file(CONFIGURE OUTPUT ${kernels} CONTENT "#include \"runtime.cuh\"\n#include \"${example}/kernels.cu\"\n")
  add_library(emulated_${example} MODULE ${kernels} $<FILTER:$<TARGET_OBJECTS:${example}>,EXCLUDE,\\.cu\\.o$>)
  target_include_directories(emulated_${example} PRIVATE emulator ${PROJECT_SOURCE_DIR}/examples/extensions)
  target_link_libraries(emulated_${example} PRIVATE Ferrule::plugin cuda_emulator)
  set_target_properties(emulated_${example} PROPERTIES PREFIX "" OUTPUT_NAME ${example} LIBRARY_OUTPUT_DIRECTORY ${folder})
endforeach()

add_executable(compare_devices compare_devices.cpp)
target_link_libraries(compare_devices PRIVATE Ferrule::ferrule)
target_compile_options(compare_devices PRIVATE -O0)
set_target_properties(compare_devices PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)

add_test(NAME cuda_conformance COMMAND device_tests --gtest_brief=1 --gtest_filter=*Conformance.*)
set_tests_properties(cuda_conformance PROPERTIES ENVIRONMENT
  "FERRULE_TEST_DEVICE=$<TARGET_FILE:cuda_plugin>;FERRULE_CUDA_LIBRARY=$<TARGET_FILE:cuda_emulator>;FERRULE_CUDA_CACHE=${folder}/cache")
