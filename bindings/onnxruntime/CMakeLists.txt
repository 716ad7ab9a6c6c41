# A custom-op library and an execution provider for ONNX Runtime. It needs only that project's headers, since the host
# hands it a function table.
find_path(ONNXRUNTIME_INCLUDE_DIR onnxruntime_cxx_api.h PATH_SUFFIXES onnxruntime onnxruntime/core/session)
if(NOT ONNXRUNTIME_INCLUDE_DIR)
  message(STATUS "ONNX Runtime's headers were not found, so the library for it is not built")
  return()
endif()

file(GLOB sources CONFIGURE_DEPENDS *.cpp provider/*.cpp)
add_library(ferrule_onnxruntime MODULE ${sources})
target_include_directories(ferrule_onnxruntime SYSTEM PRIVATE ${ONNXRUNTIME_INCLUDE_DIR})
target_compile_definitions(ferrule_onnxruntime PRIVATE ORT_API_MANUAL_INIT FRL_TARGET_ABI=FRL_ABI_VERSION)
target_include_directories(ferrule_onnxruntime PRIVATE .)
target_link_libraries(ferrule_onnxruntime PRIVATE Ferrule::ferrule ferrule_onnx_proto ferrule_platform)
# It stays loaded, because ONNX Runtime never says when it has finished with an op's descriptor.
target_link_options(ferrule_onnxruntime PRIVATE
  LINKER:-z,nodelete LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
target_link_options(ferrule_onnxruntime PRIVATE -static-libstdc++ LINKER:--no-undefined)
set_target_properties(ferrule_onnxruntime PROPERTIES INSTALL_RPATH "$ORIGIN")
ferrule_unite_folders(ferrule_onnxruntime)
add_dependencies(product ferrule_onnxruntime)
install(TARGETS ferrule_onnxruntime DESTINATION ${CMAKE_INSTALL_LIBDIR})
