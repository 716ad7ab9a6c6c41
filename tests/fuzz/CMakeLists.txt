add_library(fuzz_targets OBJECT EXCLUDE_FROM_ALL fuzzer.cpp mutators.cpp)
target_link_libraries(fuzz_targets PUBLIC Ferrule::ferrule)
target_compile_definitions(fuzz_targets PRIVATE FRL_TARGET_ABI=2 ORT_CUSTOM_OPS="${PROJECT_BINARY_DIR}/tests/ort_custom_ops.so")
add_executable(planted_fault EXCLUDE_FROM_ALL planted_fault.cpp)
ferrule_check_dynamic_types(planted_fault)
if(NOT FERRULE_FUZZ)
  return()  # Other builds only tell clang-tidy of these files.
endif()

# The fuzzer should not count its own branches as progress.
target_compile_options(fuzz_targets PRIVATE -O1 -fno-sanitize=all)
add_executable(fuzzer)
# By path, since -fsanitize=fuzzer would put libstdc++ before the sanitizers' library, which has to be loaded first.
target_link_libraries(fuzzer PRIVATE fuzz_targets ${FERRULE_CLANG_RT}/libclang_rt.fuzzer-${CMAKE_SYSTEM_PROCESSOR}.a)
target_link_options(fuzzer PRIVATE -rdynamic)
add_dependencies(fuzzer product ort_custom_ops planted_fault)
set_target_properties(fuzzer planted_fault PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)

list(JOIN FERRULE_PYTHON_ENVIRONMENT " " environment)
file(GENERATE OUTPUT run CONTENT "#!/bin/sh
export ${environment} PYTHONPATH='${PROJECT_BINARY_DIR}/python:${PROJECT_SOURCE_DIR}/tests/python'
exec '$<TARGET_FILE:Python::Interpreter>' -B '${CMAKE_CURRENT_SOURCE_DIR}/run.py' '${PROJECT_BINARY_DIR}' \"$@\"
" FILE_PERMISSIONS OWNER_READ OWNER_WRITE OWNER_EXECUTE)
add_test(NAME fuzz COMMAND ${CMAKE_CURRENT_BINARY_DIR}/run)
set_tests_properties(fuzz PROPERTIES COST 900)  # So that it starts early.

function(ferrule_add_planted_fault fault report)
  add_test(NAME sanitizers_see_${fault} COMMAND planted_fault ${fault})
  set_tests_properties(sanitizers_see_${fault} PROPERTIES
    PASS_REGULAR_EXPRESSION "${report}" FAIL_REGULAR_EXPRESSION "went on" ENVIRONMENT ASAN_OPTIONS=symbolize=0)
endfunction()

ferrule_add_planted_fault(overrun "heap-buffer-overflow")
ferrule_add_planted_fault(overflow "signed integer overflow")
ferrule_add_planted_fault(null "load of null pointer")
ferrule_add_planted_fault(pointer_overflow "offset 8 to null pointer")
ferrule_add_planted_fault(alignment "misaligned address")
ferrule_add_planted_fault(vptr "does not point to an object of type")
