# Makes an installation independent of the environment that it was built in.
find_program(PATCHELF patchelf)

# Libraries from a conda environment are copied into the installation. Those of a distribution are used where they are.
cmake_path(GET ZLIB_LIBRARY_RELEASE PARENT_PATH dependencies)
if(NOT IS_DIRECTORY ${dependencies}/../conda-meta)
  set(dependencies "")
endif()

configure_file(Bundle.cmake.in Bundle.cmake @ONLY)
install(SCRIPT ${CMAKE_CURRENT_BINARY_DIR}/Bundle.cmake)

# The licences of what is linked in or bundled. Conda leaves them in its package cache, and records where.
foreach(package IN ITEMS cli11 dlpack libhwy libprotobuf nanobind nlohmann_json pcre2
                         libjpeg-turbo libpng libtiff libwebp-base openjpeg lerc libdeflate liblzma zstd libzlib)
  set(environments ${CMAKE_FIND_ROOT_PATH} ${dependencies}/..)
  list(TRANSFORM environments APPEND /conda-meta/${package}-[0-9]*.json)
  file(GLOB records ${environments})
  foreach(record IN LISTS records)
    file(READ ${record} text)
    string(JSON extracted ERROR_VARIABLE unrecorded GET "${text}" extracted_package_dir)
    install(DIRECTORY ${extracted}/info/licenses/ DESTINATION ${CMAKE_INSTALL_DATADIR}/doc/Ferrule/${package} OPTIONAL)
  endforeach()
endforeach()
install(FILES ${PROJECT_SOURCE_DIR}/LICENSE DESTINATION ${CMAKE_INSTALL_DATADIR}/doc/Ferrule)
