# A compiler with its own sysroot, such as conda's, does not find what the system's libmpi needs. The loader does.
string(APPEND CMAKE_EXE_LINKER_FLAGS " -Wl,--allow-shlib-undefined")
find_package(MPI COMPONENTS C QUIET)
if(NOT MPI_C_FOUND)
  message(STATUS "MPI was not found, so the plugin mpi is not built")
  return()
endif()

ferrule_add_plugin(mpi mpi.cpp)
target_link_libraries(mpi_plugin PRIVATE MPI::MPI_C)
target_compile_definitions(mpi_plugin PRIVATE OMPI_SKIP_MPICXX MPICH_SKIP_MPICXX)
