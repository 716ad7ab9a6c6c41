# Zip archives, for the format npz and for the plugin quantize. zlib does the compression and the checksums.
file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_library(ferrule_zip STATIC ${sources})
target_include_directories(ferrule_zip PUBLIC include)
target_compile_definitions(ferrule_zip PRIVATE FRL_TARGET_ABI=FRL_ABI_VERSION ZLIB_CONST)
target_link_libraries(ferrule_zip PRIVATE ferrule_headers ZLIB::ZLIB)
ferrule_unite_folders(ferrule_zip)
