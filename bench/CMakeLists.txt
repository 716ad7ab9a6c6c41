find_package(benchmark CONFIG REQUIRED)
find_path(ONNXRUNTIME_HEADERS onnxruntime_c_api.h PATH_SUFFIXES onnxruntime onnxruntime/core/session REQUIRED)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bench)

add_executable(kernel_bench kernels.cpp)
target_link_libraries(kernel_bench PRIVATE ferrule_kernels benchmark::benchmark_main)

add_executable(fma_peak fma_peak.cpp)
target_include_directories(fma_peak PRIVATE .)
target_compile_definitions(fma_peak PRIVATE $<TARGET_PROPERTY:ferrule_kernels,COMPILE_DEFINITIONS>)
target_link_libraries(fma_peak PRIVATE ferrule_kernels)

add_library(activations MODULE activations.cpp)
target_include_directories(activations PRIVATE .)
target_compile_definitions(activations PRIVATE $<TARGET_PROPERTY:ferrule_kernels,COMPILE_DEFINITIONS>)
target_link_libraries(activations PRIVATE Ferrule::plugin ferrule_kernels)
set_target_properties(activations PROPERTIES PREFIX "" LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bench)

add_executable(one_node one_node.cpp)
target_include_directories(one_node SYSTEM PRIVATE ${ONNXRUNTIME_HEADERS})
target_link_libraries(one_node PRIVATE Ferrule::ferrule ${CMAKE_DL_LIBS})
