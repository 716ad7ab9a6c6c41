find_path(ONNXRUNTIME_INCLUDE_DIR onnxruntime_cxx_api.h PATH_SUFFIXES onnxruntime onnxruntime/core/session)
if(NOT ONNXRUNTIME_INCLUDE_DIR)
  message(STATUS "ONNX Runtime's headers were not found, so the plugin ort_ops is not built")
  return()
endif()

# The name of each function of OrtApi that returns a status, so that one that is not served can say which it is.
file(READ ${ONNXRUNTIME_INCLUDE_DIR}/onnxruntime_c_api.h header)
string(FIND "${header}" "\nstruct OrtApi {" start)
string(SUBSTRING "${header}" ${start} -1 header)
string(FIND "${header}" "\n};" length)
string(SUBSTRING "${header}" 0 ${length} header)
string(REGEX MATCHALL "\n *ORT_API2_STATUS\\([A-Za-z0-9_]+" functions "${header}")
list(TRANSFORM functions REPLACE ".*\\((.*)" "REFUSE(\\1)\n")
string(JOIN "" functions ${functions})
file(CONFIGURE OUTPUT generated/ort_functions.inc CONTENT "${functions}")

ferrule_add_op_plugin(ort_ops)
target_include_directories(ort_ops_plugin SYSTEM PRIVATE ${ONNXRUNTIME_INCLUDE_DIR} ${CMAKE_CURRENT_BINARY_DIR}/generated)
target_compile_options(ort_ops_plugin PRIVATE $<$<CONFIG:Release>:-O1>)  # Nothing here is a hot loop.
target_link_libraries(ort_ops_plugin PRIVATE ferrule_catcher ${CMAKE_DL_LIBS})
