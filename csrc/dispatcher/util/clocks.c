/* The time as of the current pass of the scan, which saves reading a clock for each message. */
#include "util.h"

struct clocks clocks;

void clocks_read(void) {
    clocks.now_ns = monotonic_ns();
    clocks.wall_ns = clock_ns(CLOCK_REALTIME);
}
