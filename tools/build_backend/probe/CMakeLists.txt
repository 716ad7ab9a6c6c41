# Configuring this project succeeds only on a machine that already has all that building a wheel needs.
cmake_minimum_required(VERSION 3.25)
project(probe LANGUAGES C CXX)

include(../../../cmake/Dependencies.cmake)
find_program(PATCHELF patchelf REQUIRED)
