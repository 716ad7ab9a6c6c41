cmake_minimum_required(VERSION 3.25)
project(lora LANGUAGES CXX)

if(PROJECT_IS_TOP_LEVEL)
  find_package(Ferrule CONFIG REQUIRED)
endif()

add_library(lora MODULE lora.cpp)
target_link_libraries(lora PRIVATE Ferrule::plugin)
set_target_properties(lora PROPERTIES PREFIX "")
