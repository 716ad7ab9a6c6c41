# A host one version ahead: the real host's sources, compiled with headers in which every struct has grown and the table
# has another slot. Its built-ins are the real build's objects, and so a plugin of the present version.
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
set(CMAKE_EXPORT_COMPILE_COMMANDS OFF)

file(GLOB headers CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/include/c_api/ferrule/*.h)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${headers})
file(STRINGS ${PROJECT_SOURCE_DIR}/include/c_api/ferrule/base.h version REGEX "^#define FRL_ABI_VERSION")
string(REGEX MATCH "[0-9]+$" version "${version}")
math(EXPR next "${version} + 1")

foreach(header IN LISTS headers)
  cmake_path(GET header FILENAME name)
  file(READ ${header} text)
  set(field "uint64_t appended[4];")
  if(name STREQUAL "table.h")
    set(field "int64_t (*appended)(void);")
  endif()
  string(REGEX REPLACE "(struct frl_[a-z_0-9]+ {[^}]*\n)}" "\\1#if FRL_TARGET_ABI >= ${next}\n  ${field}\n#endif\n}"
         text "${text}")
  if(name STREQUAL "base.h")
    string(REPLACE "FRL_ABI_VERSION ${version}" "FRL_ABI_VERSION ${next}" text "${text}")
    string(REPLACE "\nFRL_END_DECLS"
           "\n#if FRL_TARGET_ABI >= ${next}\nFRL_EXPORT int64_t frl_appended(void);\n#endif\n\nFRL_END_DECLS" text "${text}")
  endif()
  file(CONFIGURE OUTPUT include/ferrule/${name} CONTENT "@text@" @ONLY)
endforeach()
file(READ ${PROJECT_BINARY_DIR}/src/generated/slots.inc slots)
file(CONFIGURE OUTPUT slots.inc CONTENT "${slots}FRL_SLOT(appended)\n")

add_library(present_builtins SHARED)
target_link_libraries(present_builtins PRIVATE Ferrule::plugin ferrule_ops ferrule_passes ferrule_formats)

get_target_property(sources ferrule SOURCES)
add_library(next_host SHARED ${sources})
ferrule_unite_folders(next_host)
target_sources(next_host PRIVATE appended.c)
target_compile_options(next_host PRIVATE -O0)
target_compile_definitions(next_host PRIVATE $<TARGET_PROPERTY:ferrule,COMPILE_DEFINITIONS>)
target_include_directories(next_host PRIVATE
  ${CMAKE_CURRENT_BINARY_DIR} ${CMAKE_CURRENT_BINARY_DIR}/include ${PROJECT_SOURCE_DIR}/src)
target_link_libraries(next_host PRIVATE
  present_builtins ferrule_platform Threads::Threads dlpack::dlpack nlohmann_json::nlohmann_json ${CMAKE_DL_LIBS})
target_link_options(next_host PRIVATE LINKER:--version-script=${PROJECT_SOURCE_DIR}/src/c_api/exports.map)
set_target_properties(next_host PROPERTIES OUTPUT_NAME ferrule SOVERSION 1)
