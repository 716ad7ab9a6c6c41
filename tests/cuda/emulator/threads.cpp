#include "threads.hpp"

#include <ucontext.h>

#include <algorithm>
#include <array>
#include <cstdio>
#include <cstdlib>

#include "machine.hpp"

namespace emulator {

Index threadIdx, blockIdx, blockDim, gridDim;

namespace {

constexpr unsigned kMostThreads = 1024, kWarp = 32;

/// Switching with these makes no system call, as swapcontext does.
using Place = std::array<void*, 5>;

[[noreturn, gnu::noinline]] void jump(Place& to) { __builtin_longjmp(to.data(), 1); }

[[gnu::noinline]] void switch_places(Place& from, Place& to) {
  if (__builtin_setjmp(from.data()) == 0) jump(to);
}

enum class State { waits_for_warp, waits_for_block, done };

struct Fiber {
  Place place{};
  State state = State::done;
  unsigned long long offered[2] = {};  // By turns, so that one wait is enough for each exchange.
  unsigned exchanges = 0;
  std::vector<char> stack;
};

Fiber fibers[kMostThreads];
Place scheduler;
unsigned running;
const Work* body;

void pause(State state) {
  fibers[running].state = state;
  switch_places(fibers[running].place, scheduler);
}

[[noreturn]] void serve() {
  for (;;) (*body)(), pause(State::done);
}

[[gnu::noinline]] void start(Fiber& fiber) {
  fiber.stack.resize(64 << 10);
  ucontext_t context;
  getcontext(&context);
  context.uc_stack = {.ss_sp = fiber.stack.data(), .ss_size = fiber.stack.size()};
  makecontext(&context, serve, 0);
  if (__builtin_setjmp(scheduler.data()) == 0) setcontext(&context);
}

/// Runs the threads of a warp until none can go on alone. Returns whether they wait for the block.
bool run_warp(unsigned first, unsigned end) {
  for (;;) {
    for (running = first; running < end; ++running) {
      threadIdx = {running % blockDim.x, running / blockDim.x, 0};
      fibers[running].stack.empty() ? start(fibers[running]) : switch_places(scheduler, fibers[running].place);
    }
    const State state = fibers[first].state;
    const bool agree =
        std::all_of(fibers + first, fibers + end, [&](const Fiber& fiber) { return fiber.state == state; });
    if (!agree || (state == State::waits_for_warp && end - first < kWarp)) {
      std::fputs("emulator: only a part of a warp has reached a barrier\n", stderr);
      std::abort();
    }
    if (state != State::waits_for_warp) return state == State::waits_for_block;
  }
}

/// One warp runs as far ahead of the next as it can, which shows up a barrier that is missing.
void run_block() {
  const unsigned count = blockDim.x * blockDim.y, warps = (count + kWarp - 1) / kWarp;
  for (unsigned i = 0; i < count; ++i) fibers[i].exchanges = 0;
  for (unsigned waiting = warps; waiting > 0;) {
    if (waiting < warps) {
      std::fputs("emulator: only a part of a block has reached a barrier\n", stderr);
      std::abort();
    }
    waiting = 0;
    for (unsigned first = 0; first < count; first += kWarp) waiting += run_warp(first, std::min(first + kWarp, count));
  }
}

}  // namespace

void wait_for_block() { pause(State::waits_for_block); }
void wait_for_warp() { pause(State::waits_for_warp); }

unsigned long long exchange(unsigned long long bits, int distance) {
  const unsigned turn = fibers[running].exchanges++ % 2;
  fibers[running].offered[turn] = bits;
  wait_for_warp();
  return fibers[running ^ distance].offered[turn];
}

int launch(void* stream, Index grid, Index block, void (*thread)(const void*), void* data, void (*destroy)(void*)) {
  const Work one_thread = [thread, owned = std::shared_ptr<void>(data, destroy)] { thread(owned.get()); };
  return call("launch", [&] {
    require(grid.x > 0 && grid.x <= INT32_MAX && block.x * block.y > 0 && block.x * block.y <= kMostThreads,
            "the grid is empty or too large");
    require(grid.y * grid.z * block.z == 1, "only one-dimensional grids of flat blocks are emulated");
    machine().enqueue(static_cast<CUstream>(stream), [=] {
      body = &one_thread, gridDim = grid, blockDim = block;
      for (unsigned index = grid.x; index-- > 0;) blockIdx = {index, 0, 0}, run_block();
    });
  });
}

}  // namespace emulator
