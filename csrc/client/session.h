/* An app's side of its lanes. Nothing here waits, but for ipcrt_session_spin and
 * ipcrt_session_sleep. The caller lets one thread at a time use a session; any number may sleep. */
#ifndef IPCRT_SESSION_H
#define IPCRT_SESSION_H

#include "../shared/ring.h"
#include "../shared/wait.h"

/* NULL if the kernel refused it. It holds the generation, or 0 until that is asked for. */
extern uint64_t *ipcrt_process_page;
/* Differs from that of every process that this one was forked from. */
uint64_t ipcrt_process_generation(void);

struct ipcrt_session {
    uint64_t generation; /* of the process that made it */
    struct ipcrt_lanes *lanes;
    const _Atomic uint32_t *alive; /* the kernel changes it when the dispatcher dies */
    int bell;
    struct ipcrt_ring out;
    uint64_t event_tail;
    uint64_t at_risk_until; /* the end of the last non-persistent send that returned */
    struct ipcrt_patience patience;
    uint64_t urgent_until; /* the end of the last record that someone may wait on */
    uint64_t unpaced_bytes;
    uint64_t paced_count, measured_ns, drained_count;     /* the last was so at `measured_ns` */
    uint64_t pause_began_ns, progress_ns, paused_backlog; /* the first is 0 between pauses */
    size_t paced_size;
    bool running_free, reader_is_quick;
    _Atomic uint32_t ended;
    /* One sleeper leads, on the bell; the others follow, on `wakes`. */
    _Atomic uint32_t leading, followers, wakes;
};

/* Sends leave this much of FIFOOut free, so that acks and the like seldom have to wait. */
#define IPCRT_SEND_SPARE (IPCRT_OUT_BYTES / 8)

/* Borrows its arguments. */
void ipcrt_session_init(struct ipcrt_session *session, struct ipcrt_lanes *lanes,
                        const _Atomic uint32_t *alive, int bell);
/* Whether it came through a fork. The lanes are then the parent's, and must not be written. */
bool ipcrt_session_inherited(const struct ipcrt_session *session);
bool ipcrt_session_usable(const struct ipcrt_session *session);
bool ipcrt_session_at_risk(const struct ipcrt_session *session);
/* Returns room for a record and its serial, or NULL. It goes with the next publish. */
void *ipcrt_session_append(struct ipcrt_session *session, size_t size, size_t spare,
                           uint64_t *serial);
void ipcrt_session_publish(struct ipcrt_session *session);
/* Counts sends like the last one, and returns whether it is time to ask for a pause. */
bool ipcrt_session_count_sends(struct ipcrt_session *session, size_t count, size_t payload_size);
/* How long the sender should pause before it asks again, or 0 to go on. */
uint64_t ipcrt_session_pause_ns(struct ipcrt_session *session);
/* Before a wait: ends the dispatcher's nap, if it has yet to read a send or a question. */
void ipcrt_session_urge(struct ipcrt_session *session);
bool ipcrt_session_nearly_full(struct ipcrt_session *session);
void ipcrt_session_ring(struct ipcrt_session *session);
/* Appends a small record, and returns its serial or NEVER. */
uint64_t ipcrt_session_note(struct ipcrt_session *session, uint8_t kind, uint8_t flags,
                            uint32_t argument, const void *payload, size_t size);
bool ipcrt_session_next_event(struct ipcrt_session *session, struct ipcrt_event *event);

/* To wait for something: read the signal, look for it, and then wait for the signal to change. */
uint32_t ipcrt_session_signal(const struct ipcrt_session *session);
bool ipcrt_session_spin(const struct ipcrt_session *session, struct ipcrt_patience *patience,
                        uint32_t seen, uint64_t *now_ns, uint64_t until_ns);
/* Asks for the bell to be rung. False if the signal has changed already. */
bool ipcrt_session_arm(struct ipcrt_session *session, uint32_t seen);
void ipcrt_session_woken(struct ipcrt_session *session);
/* It may return early, as it does when a signal handler has run. */
void ipcrt_session_sleep(struct ipcrt_session *session, uint32_t seen, uint64_t deadline_ns);

/* The sender's side of a route's credit. */
struct ipcrt_outlet {
    uint16_t slot, epoch;
    uint32_t places; /* used in this epoch */
    uint64_t bytes;
};

/* Whether credit covers one more payload; if so, spend it, publish, and check that it held. */
bool ipcrt_outlet_claim(const struct ipcrt_session *session, struct ipcrt_outlet *outlet,
                        size_t size);
bool ipcrt_outlet_covers(const struct ipcrt_session *session, const struct ipcrt_outlet *outlet,
                         size_t size);
void ipcrt_outlet_spend(struct ipcrt_outlet *outlet, size_t size);
bool ipcrt_outlet_held(const struct ipcrt_session *session, const struct ipcrt_outlet *outlet);

/* The sender's side of an arena. */
struct ipcrt_arena {
    uint8_t *bytes;
    size_t page_size, next, end; /* from `next` to `end` is the rest of the current page */
    const _Atomic uint32_t *released;
    uint16_t slot;
    uint32_t placed[IPCRT_ARENA_PAGES];
    uint16_t span[IPCRT_ARENA_PAGES];
};

#define IPCRT_NO_PLACE SIZE_MAX
void ipcrt_arena_init(struct ipcrt_arena *arena, const struct ipcrt_session *session, uint16_t slot,
                      void *bytes, size_t size);
size_t ipcrt_arena_place(struct ipcrt_arena *arena, size_t size);
/* As that, but it starts and ends on multiples of `unit`, which must divide the page size. */
size_t ipcrt_arena_place_aligned(struct ipcrt_arena *arena, size_t size, size_t unit);
/* Counts one use more or less of a place, on top of the one that the dispatcher releases. */
void ipcrt_arena_hold(struct ipcrt_arena *arena, size_t offset, int change);

/* The reader's side of a feed. Peek at records from the cursor on, copy what is wanted, and then
 * take them all at once. Until the take succeeds, what was read may be rubbish. */
struct ipcrt_inlet {
    struct ipcrt_feed_state *state;
    struct ipcrt_ring ring; /* `tail` is the cursor as last read */
    uint64_t position;
};

void ipcrt_inlet_init(struct ipcrt_inlet *inlet, const struct ipcrt_session *session,
                      unsigned slot);
bool ipcrt_inlet_begin(struct ipcrt_inlet *inlet);
/* The next record's length and place in the ring, or 0 at the end. It does not move on. */
size_t ipcrt_inlet_peek(struct ipcrt_inlet *inlet, struct ipcrt_record *record,
                        const uint8_t **bytes);
bool ipcrt_inlet_take(struct ipcrt_session *session, struct ipcrt_inlet *inlet, uint64_t end);
/* Changes whenever offers are made, taken or recalled. */
uint64_t ipcrt_inlet_mark(const struct ipcrt_inlet *inlet);

#endif
