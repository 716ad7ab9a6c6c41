/// Linked into each plugin that has its own copy of libstdc++. That library allocates a 73 kB exception pool when it is
/// loaded and never frees it, so this file frees it when the plugin is unloaded.

namespace __gnu_cxx {       // NOLINT(bugprone-reserved-identifier): libstdc++ offers this to memory checkers.
void __freeres() noexcept;  // NOLINT(bugprone-reserved-identifier)
}

[[gnu::destructor(101)]] static void free_exception_pool() { __gnu_cxx::__freeres(); }
