# Compiler settings shared by everything that this project builds.

if(NOT CMAKE_BUILD_TYPE AND NOT CMAKE_CONFIGURATION_TYPES)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "Build type" FORCE)
endif()

set(CMAKE_C_STANDARD 99)
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_C_VISIBILITY_PRESET hidden)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_VISIBILITY_INLINES_HIDDEN ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)

# The hot loops are vectorised by hand, so -O3 would only lengthen the build.
string(REPLACE "-O3" "-O2" CMAKE_CXX_FLAGS_RELEASE "${CMAKE_CXX_FLAGS_RELEASE}")

set(warnings -Wall -Wextra -Wno-missing-field-initializers -Wno-sign-compare $<$<BOOL:${FERRULE_WERROR}>:-Werror>)
add_compile_options("$<$<COMPILE_LANGUAGE:C,CXX>:${warnings}>")

if(FERRULE_SANITIZE)
  add_compile_options(-fsanitize=${FERRULE_SANITIZE} -fno-omit-frame-pointer)
  add_link_options(-fsanitize=${FERRULE_SANITIZE})
  set_property(DIRECTORY APPEND PROPERTY TEST_INCLUDE_FILES ${CMAKE_CURRENT_LIST_DIR}/SanitizedTests.cmake)
endif()

if(FERRULE_SANITIZE MATCHES "address" AND CMAKE_CXX_COMPILER_ID STREQUAL "Clang")
  # One shared run-time library serves the programs that are built here, and Python, which has to preload it.
  execute_process(COMMAND ${CMAKE_CXX_COMPILER} -print-file-name=libclang_rt.asan-${CMAKE_SYSTEM_PROCESSOR}.so
                  OUTPUT_VARIABLE runtime OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
  cmake_path(GET runtime PARENT_PATH FERRULE_CLANG_RT)
  # Python never frees all that it has, and some tests ask for more memory than there is. Recording a stack for each
  # allocation would take a fifth of their time, and only says where a misused block came from.
  set(FERRULE_PYTHON_ENVIRONMENT LD_PRELOAD=${runtime}
      ASAN_OPTIONS=detect_leaks=0:allocator_may_return_null=1:malloc_context_size=0)
  add_link_options(-shared-libasan LINKER:-rpath,${FERRULE_CLANG_RT})
  # Checks as calls, and no second stack, make the code far smaller and quicker to build.
  add_compile_options(-fsanitize-address-outline-instrumentation -fsanitize-address-use-after-return=never)
endif()

# Tells the fuzzer which branches of a target an input has taken. With COMPARISONS it also learns the values that were
# compared, which gets it past a reader's magic numbers, but makes the code several times slower.
function(ferrule_guide_fuzzer target)
  if(FERRULE_FUZZ)
    target_compile_options(${target} PRIVATE -fsanitize-coverage=inline-8bit-counters,pc-table)
    if("COMPARISONS" IN_LIST ARGN)
      target_compile_options(${target} PRIVATE -fsanitize-coverage=trace-cmp)
    endif()
  endif()
endfunction()

# A sanitized build is hardly optimised, so that parsing the same headers again is much of its time.
function(ferrule_precompile_headers target)
  if(FERRULE_SANITIZE)
    target_precompile_headers(${target} PRIVATE ${ARGN})
  endif()
endfunction()

# Adds UndefinedBehaviorSanitizer's check of dynamic types, which Clang leaves out of its group.
function(ferrule_check_dynamic_types target)
  if(FERRULE_SANITIZE MATCHES "undefined")
    target_compile_options(${target} PRIVATE -fsanitize=vptr)
  endif()
endfunction()

# Compiles each folder of a target's sources as one unit. Most of a file's time goes on the same headers and inline
# functions, so this halves a cold build, and clang-tidy's run. The price: file-local names must differ within a folder.
function(ferrule_unite_folders target)
  get_target_property(sources ${target} SOURCES)
  foreach(source IN LISTS sources)
    cmake_path(GET source PARENT_PATH folder)
    cmake_path(GET folder FILENAME group)
    set_source_files_properties(${source} PROPERTIES UNITY_GROUP ${group})
  endforeach()
  set_target_properties(${target} PROPERTIES
    UNITY_BUILD ${FERRULE_UNITY} UNITY_BUILD_MODE GROUP UNITY_BUILD_RELOCATABLE ON)
endfunction()

# Gives a target its own libstdc++, so that it loads on a system, or into a program, that has an older one.
function(ferrule_link_own_runtime target)
  if(NOT FERRULE_SANITIZE)
    target_link_options(${target} PRIVATE -static-libstdc++ LINKER:--exclude-libs,libstdc++.a LINKER:--gc-sections)
  endif()
endfunction()

# The build tree has the layout of an installation, so that lookups relative to the library work in both.
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)
