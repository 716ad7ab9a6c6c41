# What is particular to Linux. Every other part of Ferrule may use this library, and it uses none of them.
file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_library(ferrule_platform STATIC ${sources})
target_include_directories(ferrule_platform PUBLIC include)
ferrule_unite_folders(ferrule_platform)
