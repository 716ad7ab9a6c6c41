cmake_minimum_required(VERSION 3.25)
project(change_signature LANGUAGES CXX)

if(PROJECT_IS_TOP_LEVEL)
  find_package(Ferrule CONFIG REQUIRED)
endif()

add_library(change_signature MODULE change_signature.cpp)
target_link_libraries(change_signature PRIVATE Ferrule::plugin)
set_target_properties(change_signature PROPERTIES PREFIX "")
