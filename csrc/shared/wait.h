/* Sleeping and waking, the same in both directions.
 *
 * The sleeper ANNOUNCEs its flag, OBSERVEs whatever it waits for, and only then blocks on its end
 * of the bell socket. The waker ANNOUNCEs the work and then calls ipcrt_bell_ring. Death closes
 * the socket, which wakes the other side. Before it sleeps, a waiter yields for as long as its
 * recent waits suggest will pay. */
#ifndef IPCRT_WAIT_H
#define IPCRT_WAIT_H

#include <errno.h>
#include <sched.h>
#include <sys/socket.h>

#include "atomics.h"
#include "base.h"

#define SHORT_WAIT_NS (60 * MICROSECONDS)
#define MIN_SPIN_NS (12 * MICROSECONDS)
/* A yield that lasts this long handed a whole time slice to a process that does not give way. */
#define LOST_SLICE_NS (1500 * MICROSECONDS)
#define MIN_CROWDED_NS (2 * MILLISECONDS)
#define MAX_CROWDED_NS (512 * MILLISECONDS)
#define MAX_RINGS 100

static inline bool ipcrt_kernel_is_short(void) { return errno == ENOMEM || errno == ENOBUFS; }

/* False if the kernel stays short of memory. Other failures need no action: a full socket wakes the
 * sleeper, and a closed one is seen elsewhere. */
static inline bool ipcrt_bell_send(int bell) {
    for (int tries = 0; tries < MAX_RINGS; tries++) {
        if (send(bell, "", 1, MSG_DONTWAIT | MSG_NOSIGNAL) > 0 || !ipcrt_kernel_is_short())
            return true;
        sched_yield();
    }
    return false;
}

static inline void ipcrt_bell_ring(_Atomic uint32_t *asleep, int bell) {
    if (UNLIKELY(OBSERVE(*asleep)) && SWAP(*asleep, 0) && !ipcrt_bell_send(bell))
        ANNOUNCE(*asleep, 1); /* The sleeper was not woken, so the next ring must try again. */
}

enum ipcrt_bell_state { IPCRT_BELL_QUIET, IPCRT_BELL_CLOSED, IPCRT_BELL_GARBLED };

static inline enum ipcrt_bell_state ipcrt_bell_silence(int bell) {
    char rings[64];
    ssize_t count = recv(bell, rings, sizeof rings, MSG_DONTWAIT);
    if (count == 0 || (count < 0 && errno != EAGAIN && errno != EINTR && !ipcrt_kernel_is_short()))
        return IPCRT_BELL_CLOSED;
    while (count > 0)
        if (rings[--count])
            return IPCRT_BELL_GARBLED;
    return IPCRT_BELL_QUIET;
}

/* What one waiter has learnt from its recent waits. */
struct ipcrt_spin_wait {
    uint64_t spin_ns;
    uint64_t crowded_until_ns, crowded_for_ns;
    unsigned long_waits; /* in a row */
};

/* How long a wait that starts now should yield before it sleeps. */
static inline uint64_t ipcrt_spin_wait_ns(const struct ipcrt_spin_wait *spin, uint64_t now_ns) {
    if (spin->long_waits >= 3 || now_ns < spin->crowded_until_ns)
        return 0;
    return MAX(spin->spin_ns, MIN_SPIN_NS);
}

static inline void ipcrt_spin_wait_learn(struct ipcrt_spin_wait *spin, uint64_t waited_ns) {
    if (waited_ns > SHORT_WAIT_NS) {
        spin->long_waits += spin->long_waits < 3;
        return;
    }
    spin->long_waits = 0;
    uint64_t enough_ns = MIN(waited_ns + waited_ns / 2, SHORT_WAIT_NS);
    spin->spin_ns = MAX(enough_ns, spin->spin_ns - spin->spin_ns / 16);
}

/* Yields once and returns the time. A sleeper preempts a CPU hog, but one who yields waits out the
 * hog's slice; so lost slices suspend yielding, for longer each time they come close together. */
static inline uint64_t ipcrt_spin_wait_yield(struct ipcrt_spin_wait *spin, uint64_t before_ns) {
    sched_yield();
    uint64_t now_ns = monotonic_ns();
    if (UNLIKELY(now_ns - before_ns > LOST_SLICE_NS)) {
        bool again = before_ns < spin->crowded_until_ns + 2 * MIN_CROWDED_NS;
        spin->crowded_for_ns =
            again ? MIN(spin->crowded_for_ns * 4, MAX_CROWDED_NS) : MIN_CROWDED_NS;
        spin->crowded_until_ns = now_ns + spin->crowded_for_ns;
    }
    return now_ns;
}

#endif
