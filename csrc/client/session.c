/* Writing FIFOOut, reading events, and waiting. */
#include <limits.h>
#include <linux/futex.h>
#include <poll.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "session.h"

void ipcrt_session_init(struct ipcrt_session *session, struct ipcrt_lanes *lanes,
                        const _Atomic uint32_t *alive, int bell) {
    *session = (struct ipcrt_session){
        .lanes = lanes, .alive = alive, .bell = bell, .out = ipcrt_ring_out(lanes)};
    session->generation = ipcrt_process_generation();
}

bool ipcrt_session_inherited(const struct ipcrt_session *session) {
    return session->generation != *ipcrt_process_page;
}

bool ipcrt_session_usable(const struct ipcrt_session *session) {
    return !ipcrt_session_inherited(session) && !LOAD(session->ended) &&
           !(LOAD(*session->alive) & FUTEX_OWNER_DIED) && !LOAD(session->lanes->closed);
}

bool ipcrt_session_at_risk(const struct ipcrt_session *session) {
    return ACQUIRE(session->lanes->out_tail) < session->at_risk_until ||
           LOAD(session->lanes->at_risk);
}

void *ipcrt_session_append(struct ipcrt_session *session, size_t size, size_t spare,
                           uint64_t *serial) {
    void *record = ipcrt_ring_append(&session->out, size, spare);
    if (UNLIKELY(!record)) {
        session->out.tail = ACQUIRE(session->lanes->out_tail); /* pairs with lane_read */
        record = ipcrt_ring_append(&session->out, size, spare);
    }
    *serial = session->out.head - ROUND_UP(size, 8);
    return record;
}

void ipcrt_session_ring(struct ipcrt_session *session) {
    ipcrt_bell_ring(&session->lanes->parked, session->bell); /* pairs with client_park */
}

void ipcrt_session_urge(struct ipcrt_session *session) {
    if (LOAD(session->lanes->dozing) && LOAD(session->lanes->out_tail) < session->urgent_until)
        ipcrt_bell_ring(&session->lanes->dozing, session->bell);
}

void ipcrt_session_publish(struct ipcrt_session *session) {
    ANNOUNCE(session->lanes->out_head, session->out.head);
    ipcrt_session_ring(session);
}

uint64_t ipcrt_session_note(struct ipcrt_session *session, uint8_t kind, uint8_t flags,
                            uint32_t argument, const void *payload, size_t size) {
    uint64_t serial;
    struct ipcrt_record *record = ipcrt_session_append(session, sizeof *record + size, 0, &serial);
    if (!record)
        return NEVER;
    *record = ipcrt_record(kind, flags, argument, sizeof *record + size);
    if (size)
        memcpy(record + 1, payload, size);
    return serial;
}

bool ipcrt_session_next_event(struct ipcrt_session *session, struct ipcrt_event *event) {
    uint64_t unread = ACQUIRE(session->lanes->event_head) - session->event_tail;
    if (!unread || unread > IPCRT_EVENTS)
        return false;
    *event = session->lanes->events[session->event_tail++ % IPCRT_EVENTS];
    ANNOUNCE(session->lanes->event_tail, session->event_tail);
    /* The dispatcher holds events back only while the ring is full. */
    if (OBSERVE(session->lanes->event_head) - session->event_tail >= IPCRT_EVENTS / 2 ||
        unread == IPCRT_EVENTS)
        ipcrt_session_ring(session);
    return true;
}

uint32_t ipcrt_session_signal(const struct ipcrt_session *session) {
    return OBSERVE(session->lanes->signal); /* pairs with client_publish */
}

bool ipcrt_session_spin(const struct ipcrt_session *session, struct ipcrt_patience *patience,
                        uint32_t seen, uint64_t *now_ns, uint64_t until_ns) {
    while (ipcrt_session_signal(session) == seen) {
        if (*now_ns >= until_ns)
            return false;
        *now_ns = ipcrt_patience_yield(patience, *now_ns);
    }
    return true;
}

bool ipcrt_session_arm(struct ipcrt_session *session, uint32_t seen) {
    if (ipcrt_session_inherited(session))
        return false;
    ANNOUNCE(session->lanes->app_asleep, 1);
    return ipcrt_session_signal(session) == seen && ipcrt_session_usable(session);
}

void ipcrt_session_woken(struct ipcrt_session *session) {
    if (!ipcrt_session_inherited(session) && ipcrt_bell_silence(session->bell) == IPCRT_BELL_CLOSED)
        STORE(session->ended, 1);
}

static void session_lead(struct ipcrt_session *session, uint32_t seen,
                         const struct timespec *timeout) {
    struct pollfd bell = {.fd = session->bell, .events = POLLIN};
    if (ipcrt_session_arm(session, seen) && ppoll(&bell, 1, timeout, NULL) > 0)
        ipcrt_session_woken(session);
    STORE(session->lanes->app_asleep, 0);
    ANNOUNCE(session->leading, 0);
    atomic_fetch_add(&session->wakes, 1);
    if (OBSERVE(session->followers))
        syscall(SYS_futex, &session->wakes, FUTEX_WAKE_PRIVATE, INT_MAX, NULL, NULL, 0);
}

void ipcrt_session_sleep(struct ipcrt_session *session, uint32_t seen, uint64_t deadline_ns) {
    if (ipcrt_session_inherited(session))
        return;
    struct timespec left, *timeout = NULL;
    if (deadline_ns != NEVER) {
        uint64_t now_ns = monotonic_ns(), left_ns = deadline_ns - MIN(deadline_ns, now_ns);
        left = (struct timespec){(time_t)(left_ns / SECONDS), (long)(left_ns % SECONDS)};
        timeout = &left;
    }
    uint32_t wakes = OBSERVE(session->wakes);
    if (!SWAP(session->leading, 1)) {
        session_lead(session, seen, timeout);
        return;
    }
    atomic_fetch_add(&session->followers, 1);
    if (ipcrt_session_signal(session) == seen)
        syscall(SYS_futex, &session->wakes, FUTEX_WAIT_PRIVATE, wakes, timeout, NULL, 0);
    atomic_fetch_sub(&session->followers, 1);
}
