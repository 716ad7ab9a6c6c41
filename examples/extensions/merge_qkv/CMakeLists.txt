cmake_minimum_required(VERSION 3.25)
project(merge_qkv LANGUAGES CXX)

if(PROJECT_IS_TOP_LEVEL)
  find_package(Ferrule CONFIG REQUIRED)
endif()

add_library(merge_qkv MODULE merge_qkv.cpp)
target_link_libraries(merge_qkv PRIVATE Ferrule::plugin)
set_target_properties(merge_qkv PROPERTIES PREFIX "")
