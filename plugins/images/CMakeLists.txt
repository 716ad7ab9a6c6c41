# Their pkg-config files also ask for the headers of zlib and other libraries, which nothing here needs.
find_path(OPENJPEG_INCLUDE_DIR openjpeg.h PATH_SUFFIXES openjpeg-2.5)
set(codecs "")
foreach(codec IN ITEMS turbojpeg png tiff webpdecoder openjp2)
  find_library(FERRULE_LIB_${codec} ${codec})
  if(NOT FERRULE_LIB_${codec} OR NOT OPENJPEG_INCLUDE_DIR)
    message(STATUS "The library ${codec} or OpenJPEG's header was not found, so the plugin images is not built")
    return()
  endif()
  list(APPEND codecs ${FERRULE_LIB_${codec}})
endforeach()

# libjpeg-turbo gave its API a new form in version 3, and libtiff let each file have its own error handler in 4.5.
include(CheckCSourceCompiles)
set(CMAKE_REQUIRED_INCLUDES ${OPENJPEG_INCLUDE_DIR}/..)
check_c_source_compiles("#include <tiffio.h>\n#include <turbojpeg.h>\nTIFFOpenOptions* options; int main(void) { return TJINIT_DECOMPRESS; }"
                        FERRULE_HAS_NEW_CODECS)
if(NOT FERRULE_HAS_NEW_CODECS)
  message(STATUS "The plugin images needs libjpeg-turbo 3 and libtiff 4.5, so it is not built")
  return()
endif()

ferrule_add_op_plugin(images)
target_include_directories(images_plugin SYSTEM PRIVATE ${OPENJPEG_INCLUDE_DIR} ${OPENJPEG_INCLUDE_DIR}/..)
target_link_libraries(images_plugin PRIVATE ${codecs})
