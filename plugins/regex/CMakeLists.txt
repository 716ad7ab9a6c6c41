find_package(PkgConfig)
pkg_check_modules(pcre2 QUIET IMPORTED_TARGET libpcre2-8)
if(NOT pcre2_FOUND)
  message(STATUS "PCRE2 was not found, so the plugin regex is not built")
  return()
endif()

ferrule_add_op_plugin(regex)
target_link_libraries(regex_plugin PRIVATE PkgConfig::pcre2)
