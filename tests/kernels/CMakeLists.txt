ferrule_add_gtest(kernel_tests ferrule_kernels)
if(FERRULE_FUZZ)  # The plain loops that the kernels are compared with would take most of the time.
  target_compile_options(kernel_tests PRIVATE -O1 -fno-sanitize=undefined)
endif()
