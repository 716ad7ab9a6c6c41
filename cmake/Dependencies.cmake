# The libraries that every build needs. A plugin that needs others looks for them itself, and is left out without them.
find_package(CLI11 2.3 CONFIG REQUIRED)
find_package(dlpack CONFIG REQUIRED)
find_package(nlohmann_json 3.11 CONFIG REQUIRED)
set(THREADS_PREFER_PTHREAD_FLAG ON)  # The search for MPI sets it too, which would change the flags of a finished build.
find_package(Threads REQUIRED)
find_package(ZLIB REQUIRED)

find_package(protobuf CONFIG REQUIRED)
if(protobuf_VERSION VERSION_LESS 33)
  message(FATAL_ERROR "Ferrule needs the upb of protobuf 33 or newer, but found protobuf ${protobuf_VERSION}")
endif()

find_package(hwy 1.4 CONFIG REQUIRED)
get_target_property(HIGHWAY_INCLUDE_DIR hwy::hwy INTERFACE_INCLUDE_DIRECTORIES)  # Only its headers are used.
