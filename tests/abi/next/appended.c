/* The function that the next host has, and the real one lacks. */
#include <ferrule/base.h>

int64_t frl_appended(void) { return 42; }
