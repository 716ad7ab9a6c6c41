/// The ranks of the job, and the life of MPI in this process.
#pragma once

#include <mpi.h>

#include <cstdlib>
#include <ferrule/plugin.hpp>
#include <mutex>

namespace ferrule::mpi {

class World {
 public:
  /// Joins the job on first use. Without mpirun, that is a job of one rank.
  static World& get() {
    static World world;
    return world;
  }

  int rank() const { return rank_; }
  int size() const { return size_; }

  /// Adds up `count` elements over all ranks, in place.
  void sum(void* data, int64_t count, DType dtype) {
    const MPI_Datatype type = dtype == DType::float32   ? MPI_FLOAT
                              : dtype == DType::float64 ? MPI_DOUBLE
                              : dtype == DType::int32   ? MPI_INT32_T
                                                        : MPI_INT64_T;
    in_parts(data, count, bytes_of(dtype),
             [&](void* part, int size) { return MPI_Allreduce(MPI_IN_PLACE, part, size, type, MPI_SUM, ranks_); });
  }

  void broadcast(void* data, int64_t bytes, int root) {
    in_parts(data, bytes, 1, [&](void* part, int size) { return MPI_Bcast(part, size, MPI_BYTE, root, ranks_); });
  }

 private:
  World() {
    int started = 0, level = 0;
    check_mpi(MPI_Initialized(&started));
    if (started == 0) {
      check_mpi(MPI_Init_thread(nullptr, nullptr, MPI_THREAD_SERIALIZED, &level));
      // A failed rank skips MPI_Finalize, where it would deadlock with ranks that wait for it. Exiting ends the job.
      on_exit([](int status, void*) { status == 0 ? MPI_Finalize() : 0; }, nullptr);
    }
    check_mpi(MPI_Comm_dup(MPI_COMM_WORLD, &ranks_));
    check_mpi(MPI_Comm_set_errhandler(ranks_, MPI_ERRORS_RETURN));
    check_mpi(MPI_Comm_rank(ranks_, &rank_));
    check_mpi(MPI_Comm_size(ranks_, &size_));
  }

  static void check_mpi(int code) {
    if (code == MPI_SUCCESS) return;
    char text[MPI_MAX_ERROR_STRING] = "";
    int length = 0;
    MPI_Error_string(code, text, &length);
    throw Error(FRL_ERROR_FAILED, concat("MPI failed: ", std::string_view(text, length)));
  }

  /// Splits a collective into parts, because MPI's element counts are ints.
  template <class Collective>
  void in_parts(void* data, int64_t count, int64_t item_size, Collective collective) {
    constexpr int64_t kMost = 1 << 30;
    const std::scoped_lock lock(mutex_);
    for (int64_t at = 0; at < count; at += kMost) {
      check_mpi(collective(static_cast<char*>(data) + at * item_size, static_cast<int>(std::min(kMost, count - at))));
    }
  }

  std::mutex mutex_;
  MPI_Comm ranks_ = MPI_COMM_NULL;
  int rank_ = 0;
  int size_ = 1;
};

}  // namespace ferrule::mpi
