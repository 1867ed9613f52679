/* Lets a program warm up at speed before callgrind begins to count. */
#include <valgrind/callgrind.h>

void start_counting(void) { CALLGRIND_START_INSTRUMENTATION; }
