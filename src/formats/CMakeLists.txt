# ONNX's wire format, generated for upb from the schema that the onnx Python package ships.
if(NOT FERRULE_ONNX_PROTO)
  find_package(Python COMPONENTS Interpreter REQUIRED)
  execute_process(
    COMMAND ${Python_EXECUTABLE} -c "import importlib.resources as r; print(r.files('onnx') / 'onnx-ml.proto')"
    OUTPUT_VARIABLE proto OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
  set(FERRULE_ONNX_PROTO ${proto} CACHE FILEPATH "ONNX's onnx-ml.proto" FORCE)
endif()
cmake_path(GET FERRULE_ONNX_PROTO PARENT_PATH proto_folder)

set(FERRULE_PROTOC_FOLDER $<TARGET_FILE_DIR:protobuf::protoc> CACHE STRING "Where protoc and its plugins for upb are")
set(upb_folder ${CMAKE_CURRENT_BINARY_DIR}/upb)
set(upb_files ${upb_folder}/onnx-ml.upb.h ${upb_folder}/onnx-ml.upb_minitable.h ${upb_folder}/onnx-ml.upb_minitable.c)
file(MAKE_DIRECTORY ${upb_folder})
add_custom_command(
  OUTPUT ${upb_files}
  COMMAND ${FERRULE_PROTOC_FOLDER}/protoc --proto_path=${proto_folder} ${FERRULE_ONNX_PROTO}
          --plugin=protoc-gen-upb=${FERRULE_PROTOC_FOLDER}/protoc-gen-upb --upb_out=${upb_folder}
          --plugin=protoc-gen-upb_minitable=${FERRULE_PROTOC_FOLDER}/protoc-gen-upb_minitable
          --upb_minitable_out=${upb_folder}
  DEPENDS ${FERRULE_ONNX_PROTO})
add_custom_target(ferrule_onnx_generated DEPENDS ${upb_files})
add_dependencies(generated ferrule_onnx_generated)

add_library(ferrule_onnx_proto STATIC ${upb_files})
add_dependencies(ferrule_onnx_proto ferrule_onnx_generated)
set_target_properties(ferrule_onnx_proto PROPERTIES COMPILE_OPTIONS -w C_STANDARD 11 EXPORT_COMPILE_COMMANDS OFF)
target_include_directories(ferrule_onnx_proto SYSTEM PUBLIC ${upb_folder})
target_link_libraries(ferrule_onnx_proto PUBLIC protobuf::libupb)

ferrule_add_builtin(ferrule_formats
  ferrule_kernels ferrule_onnx_proto utf8_range::utf8_range ferrule_zip nlohmann_json::nlohmann_json)
