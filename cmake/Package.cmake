# The installed package, and the same for the build tree: find_package(Ferrule) and pkg-config work with either.
include(CMakePackageConfigHelpers)

set(config_folder ${CMAKE_INSTALL_LIBDIR}/cmake/Ferrule)
set_target_properties(ferrule_headers PROPERTIES EXPORT_NAME headers)
set_target_properties(ferrule_plugin PROPERTIES EXPORT_NAME plugin)
set_target_properties(ferrule PROPERTIES INSTALL_RPATH_USE_LINK_PATH ON)

install(TARGETS ferrule ferrule_headers ferrule_plugin EXPORT FerruleTargets)
install(DIRECTORY include/c_api/ferrule bindings/cpp/include/ferrule TYPE INCLUDE)
get_target_property(dlpack_includes dlpack::dlpack INTERFACE_INCLUDE_DIRECTORIES)
install(DIRECTORY ${dlpack_includes}/dlpack TYPE INCLUDE)
install(EXPORT FerruleTargets NAMESPACE Ferrule:: DESTINATION ${config_folder})
export(EXPORT FerruleTargets NAMESPACE Ferrule:: FILE lib/cmake/Ferrule/FerruleTargets.cmake)

configure_file(cmake/FerruleConfig.cmake.in to_install/FerruleConfig.cmake @ONLY)
# An installation has DLPack's header among its own, and the build tree does not.
set(find_dlpack "find_package(dlpack CONFIG REQUIRED QUIET HINTS \"${dlpack_DIR}\")")
configure_file(cmake/FerruleConfig.cmake.in lib/cmake/Ferrule/FerruleConfig.cmake @ONLY)
# Every release keeps the promises of all earlier ones, those of 0.x included.
write_basic_package_version_file(lib/cmake/Ferrule/FerruleConfigVersion.cmake COMPATIBILITY AnyNewerVersion)
install(FILES cmake/plugin.map ${PROJECT_BINARY_DIR}/to_install/FerruleConfig.cmake
              ${PROJECT_BINARY_DIR}/lib/cmake/Ferrule/FerruleConfigVersion.cmake
        DESTINATION ${config_folder})

# Writes ferrule.pc for a library in `libdir` and headers in the remaining folders.
function(ferrule_write_pkg_config file libdir)
  set(includes ${ARGN})
  list(TRANSFORM includes REPLACE " " "\\\\ ")
  list(TRANSFORM includes PREPEND -I)
  list(JOIN includes " " includes)
  configure_file(cmake/ferrule.pc.in ${file} @ONLY)
endfunction()

ferrule_write_pkg_config(lib/pkgconfig/ferrule.pc "\${pcfiledir}/.."
  ${PROJECT_SOURCE_DIR}/include/c_api ${PROJECT_SOURCE_DIR}/bindings/cpp/include ${dlpack_includes})
file(RELATIVE_PATH to_headers ${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig ${CMAKE_INSTALL_FULL_INCLUDEDIR})
ferrule_write_pkg_config(to_install/ferrule.pc "\${pcfiledir}/.." "\${pcfiledir}/${to_headers}")
install(FILES ${PROJECT_BINARY_DIR}/to_install/ferrule.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)

set(FERRULE_MACHINE ${CMAKE_SYSTEM_PROCESSOR} CACHE INTERNAL "For the names of the packages")
