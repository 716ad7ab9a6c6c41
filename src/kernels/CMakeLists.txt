# SIMD loops on pointers and sizes. This library knows nothing of graphs or of the ABI.
file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
add_library(ferrule_kernels STATIC ${sources})
target_include_directories(ferrule_kernels PUBLIC include PRIVATE .)
target_include_directories(ferrule_kernels SYSTEM PRIVATE ${HIGHWAY_INCLUDE_DIR})
target_link_libraries(ferrule_kernels PRIVATE ferrule_platform)

# Each target costs compile time. So x86 keeps only the baseline, AVX2 and AVX-512, and Arm only plain NEON, in which the
# int8 kernels use the dot product where the CPU has it.
target_compile_definitions(ferrule_kernels PRIVATE HWY_HEADER_ONLY
  "HWY_DISABLED_TARGETS=(HWY_SSSE3|HWY_SSE4|HWY_AVX3_DL|HWY_AVX3_ZEN4|HWY_AVX3_SPR|HWY_AVX10_2|HWY_NEON|HWY_NEON_BF16|HWY_ALL_SVE)")

# Most of a sanitized build is not optimised, but these loops would be too slow to test.
if(FERRULE_SANITIZE)
  target_compile_options(ferrule_kernels PRIVATE -O1)
endif()
if(FERRULE_FUZZ AND CMAKE_SYSTEM_PROCESSOR STREQUAL "x86_64")  # AVX2 alone, to build sooner.
  target_compile_options(ferrule_kernels PRIVATE -march=haswell -maes -DHWY_COMPILE_ONLY_STATIC)
endif()
