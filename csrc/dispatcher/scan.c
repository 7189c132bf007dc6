/* The scan loop. A pass gives each busy lane a bounded turn, serves the queues that are dirty,
 * grants credit and tells the apps. Quiet lanes are parked, so a pass costs as the busy ones. */
#include <limits.h>
#include <linux/futex.h>
#include <poll.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "../shared/wait.h"
#include "app/app.h"
#include "link/link.h"
#include "store/store.h"

#define TURN_BYTES (256u << 10)
#define PARK_AFTER_NS (500 * MICROSECONDS)
#define BUSY_POLL_NS (100 * MICROSECONDS)
#define IDLE_POLL_NS (10 * MICROSECONDS)
#define NAP_NS (80 * MICROSECONDS)
#define GATHER_EACH_NS 400u
#define MAX_GATHER_NS (40 * MICROSECONDS)

static struct {
    int wake_fd; /* written by the store's thread */
    bool python_ready;
    bool behind; /* in this pass, a lane had more than its turn allowed */
    uint64_t polled_ns, wall_offset_ns;

    struct ipcrt_spin_wait spin;
} scan;

/* Makes `alive` a robust futex that this thread holds, so that apps learn of its death with one
 * load. Where that is not supported they still learn it from their socket, when they next wait. */
static void hold_until_death(_Atomic uint32_t *alive) {
    static struct robust_list_head head;
    static struct robust_list held;
    held.next = &head.list;
    head = (struct robust_list_head){.list.next = &held,
                                     .futex_offset = (long)((uintptr_t)alive - (uintptr_t)&held)};
    STORE(*alive, (uint32_t)syscall(SYS_gettid));
    syscall(SYS_set_robust_list, &head, sizeof head);
}

static bool scan_watch(int fd, void *tag) {
    struct epoll_event interest = {.events = EPOLLIN, .data.ptr = tag};
    return epoll_ctl(clients.epoll, EPOLL_CTL_ADD, fd, &interest) == 0;
}

static void read_clocks(void) {
    clocks_read();
    scan.wall_offset_ns = clocks.wall_ns - clocks.now_ns;
    all_queues.next_order =
        MAX(all_queues.next_order, clocks.wall_ns); /* so an order tells an age too */
}

bool ipcrt_start(int python_fd, void *alive) {
    queues_init();
    slabs_init();
    clients_init(epoll_create1(EPOLL_CLOEXEC));
    dormant_init();
    link_client_init();
    frames_busy_until_ns = 0;
    read_clocks();
    hold_until_death(alive);
    scan.wake_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    journal_start(scan.wake_fd);
    return scan_watch(python_fd, &scan.python_ready) && scan_watch(scan.wake_fd, &scan.wake_fd);
}

/* Frees what outlives clients and queues. */
void ipcrt_stop(void) {
    journal_deinit();
    slabs_deinit();
    FREE_ARRAY(notices);

    bodies_deinit();
    room_deinit();
    dead_letters_deinit();
    close(scan.wake_fd);
    close(clients.epoll);
    memset(&scan, 0, sizeof scan);
}

/* Reading a ring that came with descriptors would close them, which can block. So this takes only
 * what it has peeked at, and leaves such a ring to the thread that closes the socket. */
static enum ipcrt_bell_state bell_take_rings(int bell) {
    static const char zeros[64];
    char rings[sizeof zeros];
    struct msghdr peeked = {.msg_iov = &(struct iovec){rings, sizeof rings}, .msg_iovlen = 1};
    ssize_t count = recvmsg(bell, &peeked, MSG_DONTWAIT | MSG_PEEK);
    if (count < 0 && (errno == EAGAIN || errno == EINTR || ipcrt_kernel_is_short()))
        return IPCRT_BELL_QUIET;
    if (count <= 0)
        return IPCRT_BELL_CLOSED;
    if (peeked.msg_flags & MSG_CTRUNC || memcmp(rings, zeros, (size_t)count))
        return IPCRT_BELL_GARBLED;
    recv(bell, rings, (size_t)count, MSG_DONTWAIT);
    return IPCRT_BELL_QUIET;
}

static void bell_rang(struct client *client) {
    enum ipcrt_bell_state state = bell_take_rings(client->bell);
    if (state != IPCRT_BELL_QUIET) /* Python learns of an end from the control socket */
        epoll_ctl(clients.epoll, EPOLL_CTL_DEL, client->bell, NULL);
    if (state == IPCRT_BELL_GARBLED)
        client_break(client, "stray bytes on its doorbell");
    if (LOAD(client->lanes->magic) != IPCRT_MAGIC)
        client_break(client, "an overwritten lane header");
    client->streaming_until_ns = 0;
    client_wake(client);
}

/* Returns whether there may be more to hear. */
static bool scan_poll(int timeout_ms) {
    struct epoll_event events[256];
    int count = epoll_wait(clients.epoll, events, COUNT_OF(events), timeout_ms);
    read_clocks();
    scan.polled_ns = clocks.now_ns;
    for (int i = 0; i < count; i++) {
        eventfd_t ignored;
        if (events[i].data.ptr == &scan.python_ready)
            scan.python_ready = true;
        else if (events[i].data.ptr == &scan.wake_fd)
            eventfd_read(scan.wake_fd, &ignored);
        else
            bell_rang(events[i].data.ptr);
    }
    return count == COUNT_OF(events);
}

static bool scan_lanes(uint64_t turn_bytes) {
    bool any = false;
    EACH (struct client, client, &clients.active, in_active) {
        uint64_t moved = this_pass.moved;
        bool busy = lane_read(client, turn_bytes);
        if (this_pass.moved - moved >= STREAM)
            client->streaming_until_ns = clocks.now_ns + 3 * NAP_NS;
        scan.behind |= client->out.head != client->out.tail;
        if (busy) {
            client->busy_ns = clocks.now_ns;
            any = true;
        } else if (clocks.now_ns - client->busy_ns > PARK_AFTER_NS || client->events.count) {
            client_park(client);
        }
    }
    return any;
}

/* An app rings before its call returns, so every lane with something to read is then active. */
static void scan_everything(void) {
    for (unsigned round = 0; scan_poll(0) && round < 1024; round++) {
    }
    scan_lanes(WHOLE_LANE);
}

static void scan_reviews(void) {
    EACH (struct queue, queue, &all_queues.review, in_review) {
        if (queue->review_ns <= clocks.now_ns ||
            ((queue->waiters.batching || queue->contents.deferred) && this_pass.inspecting))
            queue_mark_dirty(queue);
    }
}

static bool scan_finish_pass(void) {
    bool any = !list_empty(&all_queues.dirty) || !list_empty(&clients.signalled);
    for (struct queue *queue; (queue = FIRST(&all_queues.dirty, struct queue, in_dirty));) {
        if (this_pass.last_call) {
            this_pass.last_call = false;
            scan_everything();
            continue;
        }
        list_remove(&queue->in_dirty);
        delivery_serve(queue);
    }
    credit_grant_all();
    for (struct client *client; (client = FIRST(&clients.signalled, struct client, in_signalled));)
        client_publish(client);
    return any;
}

void ipcrt_drain(struct client *only) {
    read_clocks();
    if (only)
        lane_read(only, WHOLE_LANE);
    else
        scan_everything();
    timers_run(entry_time_up);
    this_pass.inspecting = !only;
    if (this_pass.inspecting)
        scan_reviews();
    scan_finish_pass();
    this_pass.inspecting = false;
}

static bool scan_pass(void) {
    bool any = scan_lanes(TURN_BYTES);
    timers_run(entry_time_up);
    scan_reviews();
    any |= journal_finished();
    any |= scan_finish_pass();
    /* Python's answer to a notice may belong in the same commit as what caused it. */
    return (!notices.count && journal_run()) || any;
}

static void scan_sleep(uint64_t deadline_ns) {
    EACH (struct client, client, &clients.active, in_active) {
        if (!client_park(client))
            return;
    }
    deadline_ns = MIN(deadline_ns, timers_next_ns());
    deadline_ns = MIN(deadline_ns, journal_next_ns());
    EACH (struct queue, queue, &all_queues.review, in_review) {
        deadline_ns = MIN(deadline_ns, queue->review_ns);
    }
    uint64_t left_ms = (deadline_ns - MIN(deadline_ns, clocks.now_ns)) / MILLISECONDS + 1;
    if (journal_park(true))
        scan_poll(left_ms > INT_MAX ? -1 : (int)left_ms);
    journal_park(false);
}

/* Yields at least once, which lets the apps have the CPU. After a pass that found a stream it
 * stays away longer: reading a lane takes its cache lines from the app that is using them. */
static void scan_give_way(void) {
    uint64_t until_ns =
        clocks.now_ns + MIN(this_pass.moved / 4 * 4 * GATHER_EACH_NS, MAX_GATHER_NS);
    clocks.now_ns = this_pass.moved > 256 ? monotonic_ns() : clocks.now_ns;
    do
        clocks.now_ns = ipcrt_spin_wait_yield(&scan.spin, clocks.now_ns);
    while (clocks.now_ns < until_ns && !scan.behind);
}

/* Between the batches of a stream, sleeping leaves both CPUs of a small machine to the apps, where
 * yielding would keep one of them. Other lanes are parked, so they are still heard at once. */
static bool scan_nap(void) {
    bool streaming = false;
    EACH (struct client, client, &clients.active, in_active) {
        streaming |= clocks.now_ns < client->streaming_until_ns;
    }
    if (!streaming || this_pass.senders_blocked || scan.behind)
        return false;
    EACH (struct client, client, &clients.active, in_active) {
        if (clocks.now_ns < client->streaming_until_ns)
            STORE(client->lanes->dozing, 1);
        else if (!client_park(client))
            return false;
    }
    struct pollfd bells = {.fd = clients.epoll, .events = POLLIN};
    if (journal_park(true) && ppoll(&bells, 1, &(struct timespec){.tv_nsec = NAP_NS}, NULL) > 0)
        scan_poll(0);
    journal_park(false);
    read_clocks();
    return true;
}

bool ipcrt_scan(uint64_t deadline_ns) {
    scan.python_ready = false;
    read_clocks();
    /* When every pass leaves a notice, only here do the bells, Python and the store get a turn. */
    if (clocks.now_ns - scan.polled_ns > BUSY_POLL_NS)
        scan_poll(0);
    if (!notices.count)
        journal_run();
    bool napping = false;
    for (uint64_t idle_since_ns = 0;; clocks.wall_ns = clocks.now_ns + scan.wall_offset_ns) {
        this_pass.moved = this_pass.senders_blocked = scan.behind = 0;
        bool busy = scan_pass();
        if (notices.count || scan.python_ready || clocks.now_ns >= deadline_ns)
            return scan.python_ready;
        napping = (this_pass.moved >= STREAM || (napping && !busy)) && scan_nap();
        if (napping)
            continue;
        if (busy && idle_since_ns)
            ipcrt_spin_wait_learn(&scan.spin, clocks.now_ns - idle_since_ns);
        idle_since_ns = busy ? 0 : idle_since_ns ? idle_since_ns : clocks.now_ns;
        uint64_t spin_ns = clocks.now_ns < frames_busy_until_ns
                               ? 0
                               : ipcrt_spin_wait_ns(&scan.spin, clocks.now_ns);
        if (!busy && clocks.now_ns - idle_since_ns >= spin_ns) {
            scan_sleep(deadline_ns);
            continue;
        }
        if (spin_ns)
            scan_give_way();
        else
            clocks.now_ns = monotonic_ns();
        if (clocks.now_ns - scan.polled_ns > (busy ? BUSY_POLL_NS : IDLE_POLL_NS))
            scan_poll(0);
    }
}
