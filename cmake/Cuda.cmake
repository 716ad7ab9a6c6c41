# Sets FERRULE_CUDA_FOUND if the plugin cuda is to be built: with the CUDA Toolkit 13 and cuDNN 9, and no sanitizer.
if(FERRULE_CUDA AND NOT FERRULE_SANITIZE)
  find_package(CUDAToolkit 13 QUIET)
  find_path(CUDNN_INCLUDE_DIR cudnn_graph.h HINTS ${CUDAToolkit_INCLUDE_DIRS})
  if(CUDAToolkit_FOUND AND CUDAToolkit_NVCC_EXECUTABLE AND CUDNN_INCLUDE_DIR)
    set(FERRULE_CUDA_FOUND TRUE)
  else()
    message(STATUS "The CUDA Toolkit 13 and cuDNN 9 were not both found, so the plugin cuda is not built")
  endif()
endif()

if(NOT FERRULE_CUDA_FOUND)  # So that `./dev gpu-bundle` says what it lacks.
  add_custom_target(compare_devices VERBATIM
    COMMAND ${CMAKE_COMMAND} -E echo "The plugin cuda is not built: it needs the CUDA Toolkit 13 and cuDNN 9"
    COMMAND ${CMAKE_COMMAND} -E false)
endif()
