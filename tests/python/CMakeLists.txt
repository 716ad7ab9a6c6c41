# One ctest entry for each folder, and two for this one, so that they run side by side.
function(ferrule_add_pytest name)
  add_test(NAME python_${name} COMMAND Python::Interpreter -m pytest -q -rfEs ${ARGN}
           WORKING_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR})
  set(environment
    PATH=path_list_prepend:${PROJECT_BINARY_DIR}/bin
    PYTHONPATH=path_list_prepend:${PROJECT_BINARY_DIR}/python
    CMAKE_PREFIX_PATH=path_list_prepend:${PROJECT_BINARY_DIR}
    PKG_CONFIG_PATH=path_list_prepend:${PROJECT_BINARY_DIR}/lib/pkgconfig
    FERRULE_PLUGIN_PATH=path_list_prepend:${PROJECT_BINARY_DIR}/examples)
  set_tests_properties(python_${name} PROPERTIES
    ENVIRONMENT "${FERRULE_PYTHON_ENVIRONMENT}" ENVIRONMENT_MODIFICATION "${environment}" LABELS python)
endfunction()

file(GLOB folders CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} */test_*.py)
list(TRANSFORM folders REPLACE "/.*" "")
list(REMOVE_DUPLICATES folders)
if(FERRULE_SANITIZE)  # These mostly test other programs, such as compilers and the emulated GPU, or are too large.
  list(REMOVE_ITEM folders cuda hub languages manual)
endif()
foreach(folder IN LISTS folders)
  ferrule_add_pytest(${folder} ${folder})
endforeach()

add_library(twin_ops MODULE twin_ops.cpp)
target_link_libraries(twin_ops PRIVATE Ferrule::plugin)
set_target_properties(twin_ops PROPERTIES PREFIX "" LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)

if(TARGET ort_ops_plugin)
  add_library(ort_custom_ops MODULE plugins/ort_custom_ops.cpp)
  target_include_directories(ort_custom_ops SYSTEM PRIVATE ${ONNXRUNTIME_INCLUDE_DIR})
  target_compile_options(ort_custom_ops PRIVATE -O0 -fno-sanitize=all)  # It is somebody else's binary.
  set_target_properties(ort_custom_ops PROPERTIES PREFIX "" LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
endif()

ferrule_add_pytest(onnx_backend test_onnx_backend.py)
if(FERRULE_SANITIZE)
  return()
endif()

list(TRANSFORM folders PREPEND --ignore=)
ferrule_add_pytest(main . ${folders} --ignore=test_onnx_backend.py)

add_library(hosted_ops MODULE languages/hosted_ops.cpp)
target_link_libraries(hosted_ops PRIVATE Ferrule::plugin)
target_compile_options(hosted_ops PRIVATE -O0)
set_target_properties(hosted_ops PROPERTIES PREFIX "" LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)

if(TARGET ferrule_onnxruntime)
  add_executable(provider_client languages/provider_client.c)
  target_include_directories(provider_client SYSTEM PRIVATE ${ONNXRUNTIME_INCLUDE_DIR})
  target_link_libraries(provider_client PRIVATE ${CMAKE_DL_LIBS})
  set_target_properties(provider_client PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
endif()
