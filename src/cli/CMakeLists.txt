# The `ferrule` command. It is a client of the public headers like any other.
file(GLOB sources CONFIGURE_DEPENDS *.cpp check/*.cpp)
add_executable(ferrule_cli ${sources})
set_target_properties(ferrule_cli PROPERTIES OUTPUT_NAME ferrule INSTALL_RPATH "$ORIGIN/../${CMAKE_INSTALL_LIBDIR}")
target_include_directories(ferrule_cli PRIVATE .)
target_link_libraries(ferrule_cli PRIVATE
  Ferrule::ferrule ferrule_platform CLI11::CLI11 nlohmann_json::nlohmann_json Threads::Threads ${CMAKE_DL_LIBS})
target_compile_definitions(ferrule_cli PRIVATE FRL_TARGET_ABI=FRL_ABI_VERSION)
# Nothing here is hot, and optimising it would double its build time.
target_compile_options(ferrule_cli PRIVATE -O0)
add_dependencies(product ferrule_cli)
ferrule_unite_folders(ferrule_cli)
ferrule_link_own_runtime(ferrule_cli)
install(TARGETS ferrule_cli)

# The templates of `ferrule new` become the entries of a C++ table.
function(ferrule_add_templates prefix folder)
  list(TRANSFORM ARGN PREPEND ${folder}/)
  file(GLOB_RECURSE names CONFIGURE_DEPENDS RELATIVE ${folder} ${ARGN})
  foreach(name IN LISTS names)
    set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${folder}/${name})
    file(READ ${folder}/${name} contents)
    string(APPEND entries "{\"${prefix}${name}\", R\"template(${contents})template\"},\n")
  endforeach()
  set(entries "${entries}" PARENT_SCOPE)
endfunction()

set(entries "")
ferrule_add_templates("" ${CMAKE_CURRENT_SOURCE_DIR}/templates *)
# A Rust project has its own copy of the crate, so that it builds offline and wherever it is moved.
ferrule_add_templates(rust/common/ferrule/ ${PROJECT_SOURCE_DIR}/bindings/rust *.toml src/*.rs)
file(CONFIGURE OUTPUT generated/templates.inc CONTENT "@entries@" @ONLY)
target_include_directories(ferrule_cli PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/generated)
