# Makes an installation independent of the environment that it was built in.
find_program(PATCHELF patchelf)
find_package(miniz CONFIG REQUIRED)
get_target_property(miniz_library miniz::miniz LOCATION)
cmake_path(GET miniz_library PARENT_PATH dependencies)

configure_file(Bundle.cmake.in Bundle.cmake @ONLY)
install(SCRIPT ${CMAKE_CURRENT_BINARY_DIR}/Bundle.cmake)

# The licences of what is linked in or bundled. Conda leaves them in its package cache, and records where.
foreach(package IN ITEMS cli11 dlpack libhwy libprotobuf miniz nanobind nlohmann_json pcre2
                         libjpeg-turbo libpng libtiff libwebp-base openjpeg lerc libdeflate liblzma zstd libzlib)
  file(GLOB records ${dependencies}/../conda-meta/${package}-[0-9]*.json)
  foreach(record IN LISTS records)
    file(READ ${record} text)
    string(JSON extracted ERROR_VARIABLE unrecorded GET "${text}" extracted_package_dir)
    install(DIRECTORY ${extracted}/info/licenses/ DESTINATION ${CMAKE_INSTALL_DATADIR}/doc/Ferrule/${package} OPTIONAL)
  endforeach()
endforeach()
install(FILES ${PROJECT_SOURCE_DIR}/LICENSE DESTINATION ${CMAKE_INSTALL_DATADIR}/doc/Ferrule)
