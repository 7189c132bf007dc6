/* Waiting for the lanes' signal to change, by the protocol of shared/wait.h. Of the threads that
 * sleep, one polls the bell, and wakes the others through a futex when it returns. */
#include <limits.h>
#include <linux/futex.h>
#include <poll.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "client.h"

void ipcrt_connection_urge(struct ipcrt_connection *connection) {
    if (LOAD(connection->lanes->dozing) &&
        LOAD(connection->lanes->out_tail) < connection->urgent_until)
        ipcrt_bell_ring(&connection->lanes->dozing, connection->bell);
}

uint32_t ipcrt_connection_signal(const struct ipcrt_connection *connection) {
    return OBSERVE(connection->lanes->signal); /* pairs with client_publish */
}

bool ipcrt_connection_spin(const struct ipcrt_connection *connection, struct ipcrt_spin_wait *spin,
                           uint32_t seen, uint64_t *now_ns, uint64_t until_ns) {
    while (ipcrt_connection_signal(connection) == seen) {
        if (*now_ns >= until_ns)
            return false;
        *now_ns = ipcrt_spin_wait_yield(spin, *now_ns);
    }
    return true;
}

bool ipcrt_connection_arm(struct ipcrt_connection *connection, uint32_t seen) {
    if (ipcrt_connection_inherited(connection))
        return false;
    ANNOUNCE(connection->lanes->app_asleep, 1);
    return ipcrt_connection_signal(connection) == seen && ipcrt_connection_usable(connection);
}

void ipcrt_connection_woken(struct ipcrt_connection *connection) {
    if (!ipcrt_connection_inherited(connection) &&
        ipcrt_bell_silence(connection->bell) == IPCRT_BELL_CLOSED)
        STORE(connection->ended, 1);
}

static void connection_lead(struct ipcrt_connection *connection, uint32_t seen,
                            const struct timespec *timeout) {
    struct pollfd bell = {.fd = connection->bell, .events = POLLIN};
    if (ipcrt_connection_arm(connection, seen) && ppoll(&bell, 1, timeout, NULL) > 0)
        ipcrt_connection_woken(connection);
    STORE(connection->lanes->app_asleep, 0);
    ANNOUNCE(connection->leading, 0);
    atomic_fetch_add(&connection->wakes, 1);
    if (OBSERVE(connection->followers))
        syscall(SYS_futex, &connection->wakes, FUTEX_WAKE_PRIVATE, INT_MAX, NULL, NULL, 0);
}

void ipcrt_connection_sleep(struct ipcrt_connection *connection, uint32_t seen,
                            uint64_t deadline_ns) {
    if (ipcrt_connection_inherited(connection))
        return;
    struct timespec left, *timeout = NULL;
    if (deadline_ns != NEVER) {
        uint64_t now_ns = monotonic_ns(), left_ns = deadline_ns - MIN(deadline_ns, now_ns);
        left = (struct timespec){(time_t)(left_ns / SECONDS), (long)(left_ns % SECONDS)};
        timeout = &left;
    }
    uint32_t wakes = OBSERVE(connection->wakes);
    if (!SWAP(connection->leading, 1)) {
        connection_lead(connection, seen, timeout);
        return;
    }
    atomic_fetch_add(&connection->followers, 1);
    if (ipcrt_connection_signal(connection) == seen)
        syscall(SYS_futex, &connection->wakes, FUTEX_WAIT_PRIVATE, wakes, timeout, NULL, 0);
    atomic_fetch_sub(&connection->followers, 1);
}
