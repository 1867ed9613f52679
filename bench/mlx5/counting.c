/* Lets a program warm up at speed before callgrind begins to count, and end uncounted. */
#include <valgrind/callgrind.h>

void start_counting(void) { CALLGRIND_START_INSTRUMENTATION; }
void stop_counting(void) { CALLGRIND_STOP_INSTRUMENTATION; }
void toggle_counting(void) { CALLGRIND_TOGGLE_COLLECT; }
