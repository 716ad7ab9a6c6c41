# CTest reads this in a sanitized build. Undefined behaviour ends a test, unless the caller's own UBSAN_OPTIONS has
# halt_on_error=0, which lists every finding in one run.
set(ENV{UBSAN_OPTIONS} "halt_on_error=1:print_stacktrace=1:$ENV{UBSAN_OPTIONS}")
