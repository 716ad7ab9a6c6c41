/// Questions and requests to the operating system, for which neither C++ nor POSIX has a portable form.
#pragma once

#include <cstdint>

namespace ferrule::platform {

/// How many CPUs the process's affinity and its cgroups' quotas allow.
int64_t usable_cpus();

/// The size of one core's second-level cache in bytes, or 0 if the system does not say.
int64_t second_level_cache_size();

/// Whether this is an Arm CPU with the instruction SDOT.
bool has_arm_dot_product();

/// Asks to let this process use Intel's AMX registers, and returns whether it may.
bool request_amx();

/// A number that no other running thread on this machine has.
uint32_t thread_id();

/// Whether this is the thread that the process started with.
bool is_main_thread();

/// Nanoseconds since some fixed moment.
int64_t precise_time();

/// The same clock, which is cheaper to read this way, but lags by up to a few milliseconds.
int64_t coarse_time();

/// Allocates memory for `std::free` to release, or returns null. A large block gets huge pages where the system has
/// them, which take fewer faults to fill and fewer TLB entries to read.
void* allocate_aligned(int64_t size, int64_t alignment);

/// Gives the heap's free memory back to the system.
void release_free_memory();

/// Has the system kill this process when its parent ends.
void end_with_parent();

}  // namespace ferrule::platform
