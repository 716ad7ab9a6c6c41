cmake_minimum_required(VERSION 3.25)
project(snake LANGUAGES CXX)

if(PROJECT_IS_TOP_LEVEL)
  find_package(Ferrule CONFIG REQUIRED)
endif()

add_library(snake MODULE snake.cpp)
target_link_libraries(snake PRIVATE Ferrule::plugin)
set_target_properties(snake PROPERTIES PREFIX "")
