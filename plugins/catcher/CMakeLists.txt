# Unlike the plugins, this uses the process's libstdc++, as the libraries of other frameworks do.
add_library(ferrule_catcher SHARED catcher.cpp)
target_include_directories(ferrule_catcher INTERFACE .)
install(TARGETS ferrule_catcher)
