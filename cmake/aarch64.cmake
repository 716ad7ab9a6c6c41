# The toolchain that builds for Linux on aarch64 from x86-64, with the environments that `./dev` creates for it.
cmake_path(SET tools NORMALIZE ${CMAKE_CURRENT_LIST_DIR}/../.dev/aarch64-tools)
cmake_path(SET libraries NORMALIZE ${CMAKE_CURRENT_LIST_DIR}/../.dev/aarch64)

set(CMAKE_SYSTEM_NAME Linux)
set(CMAKE_SYSTEM_PROCESSOR aarch64)
set(CMAKE_C_COMPILER ${tools}/bin/aarch64-conda-linux-gnu-gcc)
set(CMAKE_CXX_COMPILER ${tools}/bin/aarch64-conda-linux-gnu-g++)
set(CMAKE_CXX_FLAGS_INIT -Wno-psabi)  # Otherwise GCC notes each function whose arguments GCC 9 passed differently.
foreach(kind EXE SHARED MODULE)
  set(CMAKE_${kind}_LINKER_FLAGS_INIT "-Wl,-rpath,${libraries}/lib -Wl,-rpath-link,${libraries}/lib")
endforeach()

# Libraries come only from the first environment. The second adds headers, and has the programs that run here.
set(CMAKE_FIND_ROOT_PATH ${libraries} ${tools})
set(CMAKE_FIND_ROOT_PATH_MODE_PROGRAM NEVER)
foreach(kind INCLUDE LIBRARY PACKAGE)
  set(CMAKE_FIND_ROOT_PATH_MODE_${kind} ONLY)
endforeach()
set(ENV{PKG_CONFIG_PATH} ${libraries}/lib/pkgconfig)
set(PKG_CONFIG_USE_CMAKE_PREFIX_PATH OFF)
set(FERRULE_PROTOC_FOLDER ${tools}/bin CACHE PATH "")
set(Python_EXECUTABLE ${tools}/bin/python CACHE FILEPATH "")
set(Python_INCLUDE_DIR ${libraries}/include/python3.12 CACHE PATH "" FORCE)
set(FERRULE_CUDA OFF CACHE BOOL "")

# The variable QEMU_CPU says which CPU to emulate.
set(CMAKE_CROSSCOMPILING_EMULATOR ${tools}/bin/qemu-execve-aarch64 -L ${tools}/aarch64-conda-linux-gnu/sysroot)
set(FERRULE_TARGET_PYTHON ${CMAKE_CROSSCOMPILING_EMULATOR} ${libraries}/bin/python)
