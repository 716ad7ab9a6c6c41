add_subdirectory(platform)
add_subdirectory(zip)
add_subdirectory(kernels)
add_subdirectory(ops)
add_subdirectory(passes)
add_subdirectory(formats)

# The table's initialiser comes from the same list as its declaration.
set(slot_list ${PROJECT_SOURCE_DIR}/include/c_api/slots.txt)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${slot_list})
file(STRINGS ${slot_list} slots REGEX "^[a-z]")
list(TRANSFORM slots REPLACE "^([a-z_0-9]+) .*" "FRL_SLOT(\\1)")
list(JOIN slots "\n" slots)
file(CONFIGURE OUTPUT generated/slots.inc CONTENT "${slots}\n")

file(GLOB_RECURSE sources CONFIGURE_DEPENDS core/*.cpp graph/*.cpp runtime/*.cpp c_api/*.cpp)
add_library(ferrule SHARED ${sources})
add_library(Ferrule::ferrule ALIAS ferrule)
add_dependencies(product ferrule)
ferrule_unite_folders(ferrule)
target_include_directories(ferrule PRIVATE . ${CMAKE_CURRENT_BINARY_DIR}/generated)
target_compile_definitions(ferrule PRIVATE FERRULE_VERSION="${PROJECT_VERSION}" FRL_TARGET_ABI=FRL_ABI_VERSION)
target_link_libraries(ferrule
  PUBLIC ferrule_headers
  PRIVATE ferrule_ops ferrule_passes ferrule_formats ferrule_platform
          nlohmann_json::nlohmann_json Threads::Threads ${CMAKE_DL_LIBS})
target_link_options(ferrule PRIVATE LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/c_api/exports.map)
set_target_properties(ferrule PROPERTIES SOVERSION 1 LINK_DEPENDS ${CMAKE_CURRENT_SOURCE_DIR}/c_api/exports.map)
ferrule_link_own_runtime(ferrule)
ferrule_check_dynamic_types(ferrule)  # The host is where handles are cast back to classes.
if(NOT FERRULE_SANITIZE)
  target_link_options(ferrule PRIVATE LINKER:--no-undefined)
endif()
ferrule_precompile_headers(ferrule
  <algorithm> <chrono> <condition_variable> <filesystem> <functional> <map> <ranges> <unordered_map>)
foreach(target ferrule ferrule_kernels ferrule_ops ferrule_passes)
  ferrule_guide_fuzzer(${target})
endforeach()
ferrule_guide_fuzzer(ferrule_formats COMPARISONS)
ferrule_guide_fuzzer(ferrule_zip COMPARISONS)
if(FERRULE_FUZZ)  # A small model spends most of its time in these.
  foreach(target ferrule ferrule_formats ferrule_passes)
    target_compile_options(${target} PRIVATE -O1)
  endforeach()
endif()
