/* The tests that run in one thread. They share a process because the leak check at exit is slow. */
#include <inttypes.h>

#include "world.h"

#define RUNS_THAT_REACH_ALL 50

static void check_coverage(void) {
    strcpy(rig_context, "what the driver reached");
    for (unsigned status = IPCRT_DONE; status <= IPCRT_EMPTY; status++)
        CHECK(coverage.statuses[status]);
    static const unsigned outcomes[] = {
        IPCRT_CONFIRMED, IPCRT_EXPIRED, IPCRT_RECEIVER_GONE,      IPCRT_REPEATED,
        IPCRT_EVICTED,   IPCRT_DELETED, IPCRT_TOO_MANY_DELIVERIES};
    for (size_t i = 0; i < COUNT_OF(outcomes); i++)
        CHECK(coverage.outcomes[outcomes[i]]);
    CHECK(coverage.in_doubt && coverage.lost_races && coverage.fetched && coverage.leases);
    CHECK(coverage.loads && coverage.retries && coverage.expelled);
}

int main(int argc, char **argv) {
    CHECK(argc == 3);
    uint64_t seed = strtoull(argv[1], NULL, 10), runs = strtoull(argv[2], NULL, 10);
    setlinebuf(stdout);
    run_units();
    run_cases();
    printf("driver: %" PRIu64 " runs from seed %" PRIu64 "\n", runs, seed);
    for (uint64_t run = 0; run < runs; run++)
        play(seed + run);
    printf("driver: %" PRIu64 " sent on credit, %" PRIu64 " taken, %" PRIu64 " rogues expelled\n",
           coverage.credited, coverage.taken, coverage.expelled);
    if (runs >= RUNS_THAT_REACH_ALL)
        check_coverage();
}
