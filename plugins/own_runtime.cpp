/// Part of each plugin that has its own libstdc++. That allocates 73 kB for exceptions when it is loaded and never
/// frees them, as it does not expect to be unloaded.

namespace __gnu_cxx {       // NOLINT(bugprone-reserved-identifier): libstdc++ offers this to memory checkers.
void __freeres() noexcept;  // NOLINT(bugprone-reserved-identifier)
}

[[gnu::destructor(101)]] static void free_exception_pool() { __gnu_cxx::__freeres(); }
