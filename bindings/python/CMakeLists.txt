find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module OPTIONAL_COMPONENTS Development.SABIModule GLOBAL)
find_package(nanobind CONFIG REQUIRED HINTS ${Python_SITELIB}/nanobind/cmake)

set(FERRULE_BUILD_PYTHON ${Python_EXECUTABLE} CACHE INTERNAL "The Python that tools/package.py builds a wheel with")
if(NOT FERRULE_TARGET_PYTHON)  # A toolchain file sets this to an emulated one.
  set(FERRULE_TARGET_PYTHON ${Python_EXECUTABLE})
endif()

# Debian's pyconfig.h includes one from the system's folder for the architecture, which conda's compiler does not search.
file(GLOB native_config ${Python_INCLUDE_DIRS}/../*-linux-*/python*/pyconfig.h)
if(native_config)
  add_compile_options(-idirafter${Python_INCLUDE_DIRS}/..)
endif()

set(package ${PROJECT_BINARY_DIR}/python/ferrule)

file(GLOB sources CONFIGURE_DEPENDS native/*.cpp)
# From Python 3.12 on, the module uses the stable ABI. In a free-threaded Python, which has none, it leaves the GIL off.
nanobind_add_module(ferrule_python STABLE_ABI FREE_THREADED NB_STATIC NOMINSIZE NB_SUPPRESS_WARNINGS NB_DOMAIN ferrule ${sources})
target_link_libraries(ferrule_python PRIVATE Ferrule::ferrule ferrule_platform)
target_compile_definitions(ferrule_python PRIVATE FRL_TARGET_ABI=FRL_ABI_VERSION)
set_target_properties(ferrule_python PROPERTIES OUTPUT_NAME _native LIBRARY_OUTPUT_DIRECTORY ${package})
add_dependencies(product ferrule_python)
ferrule_unite_folders(ferrule_python)
ferrule_link_own_runtime(ferrule_python)

# Links, so that an edit to the Python source needs no build.
file(GLOB_RECURSE modules CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR}/ferrule ferrule/*.py ferrule/*.pyi)
foreach(module IN LISTS modules ITEMS py.typed)
  cmake_path(GET module PARENT_PATH folder)
  file(MAKE_DIRECTORY ${package}/${folder})
  file(CREATE_LINK ${CMAKE_CURRENT_SOURCE_DIR}/ferrule/${module} ${package}/${module} SYMBOLIC)
endforeach()

# Where Python may not write bytecode itself, compiling the source would triple the time of each import.
list(TRANSFORM modules PREPEND ferrule/)
add_custom_command(OUTPUT bytecode.stamp DEPENDS ${modules}
  COMMAND Python::Interpreter -m compileall -q ${package}
  COMMAND ${CMAKE_COMMAND} -E touch bytecode.stamp)
add_custom_target(ferrule_bytecode ALL DEPENDS bytecode.stamp)
add_dependencies(product ferrule_bytecode)

# In a wheel the package's folder is the installation's prefix.
if(SKBUILD)
  install(TARGETS ferrule_python DESTINATION .)
  install(DIRECTORY ferrule/ DESTINATION . PATTERN __pycache__ EXCLUDE)

  add_custom_command(OUTPUT ops.pyi DEPENDS ferrule_python ${modules} WORKING_DIRECTORY ${package}/..
    COMMAND ${FERRULE_TARGET_PYTHON} -B -m ferrule --stubs > ${CMAKE_CURRENT_BINARY_DIR}/ops.pyi)
  add_custom_target(ferrule_stubs ALL DEPENDS ops.pyi)
  install(FILES ${CMAKE_CURRENT_BINARY_DIR}/ops.pyi DESTINATION .)
endif()
