/* An app's side of its lanes, with no Python in it: encoding sends, decoding offers, and waiting.
 *
 * Nothing here waits but ipcrt_connection_spin and ipcrt_connection_sleep. The caller lets one
 * thread at a time use a connection; any number may sleep on it. */
#ifndef IPCRT_CLIENT_H
#define IPCRT_CLIENT_H

#include "../shared/arena.h"
#include "../shared/ring.h"
#include "../shared/wait.h"

/* process.c */

/* NULL if the kernel refused the page. It holds the generation, or 0 until that is asked for. */
extern uint64_t *ipcrt_process_page;
/* Differs from that of every process that this one was forked from. */
uint64_t ipcrt_process_generation(void);

/* connection.c */

struct ipcrt_pace {
    uint64_t unpaced_bytes;
    uint64_t sent_count, measured_ns, drained_count; /* `drained_count` is as at `measured_ns` */
    uint64_t pause_began_ns;                         /* 0 between pauses */
    uint64_t progress_ns, paused_backlog;
    size_t payload_size;
    bool running_free, reader_is_quick;
};

struct ipcrt_connection {
    uint64_t generation; /* of the process that made the connection */
    struct ipcrt_lanes *lanes;
    const _Atomic uint32_t *alive; /* the kernel changes it when the dispatcher dies */
    int bell;
    uint32_t control_seen; /* the lanes' `control_count` when the control socket was last read */
    struct ipcrt_ring out;
    uint64_t event_tail;
    uint64_t at_risk_until;  /* the end of the last non-persistent send that returned */
    uint64_t urgent_until;   /* the end of the last record that someone may wait on */
    int64_t clock_offset_ns; /* the dispatcher's monotonic clock less ours */
    struct ipcrt_spin_wait spin;
    struct ipcrt_pace pace;
    struct ipcrt_record *releases; /* that found no room in FIFOOut; its owner frees the array */
    size_t release_count;
    _Atomic uint32_t ended;
    /* One sleeper leads, on the bell; the others follow, on `wakes`. */
    _Atomic uint32_t leading, followers, wakes;
};

/* Borrows its arguments. */
void ipcrt_connection_init(struct ipcrt_connection *connection, struct ipcrt_lanes *lanes,
                           const _Atomic uint32_t *alive, int bell);
/* Whether it came through a fork. The lanes are then the parent's, and must not be written. */
bool ipcrt_connection_inherited(const struct ipcrt_connection *connection);
bool ipcrt_connection_usable(const struct ipcrt_connection *connection);
/* Whether the dispatcher's death now would lose a message that was sent on this connection. */
bool ipcrt_connection_at_risk(const struct ipcrt_connection *connection);
bool ipcrt_connection_control_unread(const struct ipcrt_connection *connection);
/* Returns room for a record and its serial, or NULL. The record goes with the next publish. */
void *ipcrt_connection_append(struct ipcrt_connection *connection, size_t size, size_t spare,
                              uint64_t *serial);
/* Appends a record other than a send, and returns its serial or NEVER. */
uint64_t ipcrt_connection_note(struct ipcrt_connection *connection, uint8_t kind, uint8_t flags,
                               uint32_t argument, const void *payload, size_t size);
void ipcrt_connection_publish(struct ipcrt_connection *connection);
void ipcrt_connection_ring(struct ipcrt_connection *connection);
/* Gives a lease back, now or with a later ipcrt_connection_send_releases. */
void ipcrt_connection_release(struct ipcrt_connection *connection, uint32_t lease, bool pin);
void ipcrt_connection_send_releases(struct ipcrt_connection *connection);
bool ipcrt_connection_next_event(struct ipcrt_connection *connection, struct ipcrt_event *event);

/* wait.c. To wait for something: read the signal, look for it, and wait for the signal to change.
 */

uint32_t ipcrt_connection_signal(const struct ipcrt_connection *connection);
/* Before a wait: wakes a dozing dispatcher, if it has yet to read a record that awaits a status. */
void ipcrt_connection_urge(struct ipcrt_connection *connection);
bool ipcrt_connection_spin(const struct ipcrt_connection *connection, struct ipcrt_spin_wait *spin,
                           uint32_t seen, uint64_t *now_ns, uint64_t until_ns);
/* Asks for the bell to be rung. False if the signal has changed already. */
bool ipcrt_connection_arm(struct ipcrt_connection *connection, uint32_t seen);
void ipcrt_connection_woken(struct ipcrt_connection *connection);
/* It may return early, as it does when a signal handler has run. */
void ipcrt_connection_sleep(struct ipcrt_connection *connection, uint32_t seen,
                            uint64_t deadline_ns);

/* pace.c */

/* Counts sends of that size, and returns whether it is time to ask for a pause. */
bool ipcrt_pace_count(struct ipcrt_pace *pace, size_t count, size_t payload_size);
/* How long the sender should pause before it asks again, or 0 to go on. */
uint64_t ipcrt_connection_pause_ns(struct ipcrt_connection *connection);
bool ipcrt_connection_nearly_full(struct ipcrt_connection *connection);

/* credit.c */

/* How much of a route's credit the sender has spent in this epoch. */
struct ipcrt_credit {
    uint16_t slot, epoch;
    uint32_t places;
    uint64_t bytes;
};

/* Whether credit covers one more payload; if so, spend it, publish, and check that it held. */
bool ipcrt_credit_claim(const struct ipcrt_connection *connection, struct ipcrt_credit *credit,
                        size_t size);
bool ipcrt_credit_covers(const struct ipcrt_connection *connection,
                         const struct ipcrt_credit *credit, size_t size);
void ipcrt_credit_spend(struct ipcrt_credit *credit, size_t size);
bool ipcrt_credit_held(const struct ipcrt_connection *connection,
                       const struct ipcrt_credit *credit);

/* send.c */

/* A message to be sent. The pointers are borrowed. */
struct ipcrt_outgoing {
    const void *body, *headers, *correlation;
    const void *key;      /* IPCRT_KEY_BYTES, read only with IPCRT_KEYED */
    const void *identity; /* a struct ipcrt_broker_identity, or NULL */
    struct ipcrt_shape shape;
    uint64_t expires_ns;
    int16_t persistent; /* -1: the queue's default */
    uint8_t priority;
    bool ttl_from_timeout; /* a request with no ttl of its own */
};

/* Where a payload is: in the record unless `arena` is set. */
struct ipcrt_place {
    struct ipcrt_arena *arena;
    size_t offset;
};

void ipcrt_payload_write(uint8_t *to, const struct ipcrt_outgoing *message);
/* Appends the record and returns its serial, or NEVER. A payload in an arena is already there. */
uint64_t ipcrt_send_append(struct ipcrt_connection *connection, struct ipcrt_credit *credit,
                           const struct ipcrt_outgoing *message, struct ipcrt_place place,
                           uint8_t flags);
/* Publishes the sends that were appended, and returns whether credit has given them places. */
bool ipcrt_send_publish(struct ipcrt_connection *connection, const struct ipcrt_credit *credit,
                        uint8_t flags);

/* reader.c */

/* The app's side of a feed. Peek at records from the cursor on, copy what is wanted, and then take
 * them all at once. Until the take succeeds, what was read may be rubbish. */
struct ipcrt_reader {
    struct ipcrt_feed_state *state;
    struct ipcrt_ring ring; /* `tail` is the cursor as last read */
    uint64_t position;
    uint16_t generation; /* of the feed's selector */
};

void ipcrt_reader_init(struct ipcrt_reader *reader, const struct ipcrt_connection *connection,
                       unsigned slot);
bool ipcrt_reader_begin(struct ipcrt_reader *reader);
/* The next record's length and place in the ring, or 0 at the end. It does not move on. */
size_t ipcrt_reader_peek(struct ipcrt_reader *reader, struct ipcrt_record *record,
                         const uint8_t **bytes);
/* Copies an offer out of its record. False if it is malformed, expired or for an older selector. */
bool ipcrt_reader_decode(const struct ipcrt_connection *connection,
                         const struct ipcrt_reader *reader, const uint8_t *bytes, size_t size,
                         struct ipcrt_offer *offer);
bool ipcrt_reader_take(struct ipcrt_connection *connection, struct ipcrt_reader *reader,
                       uint64_t end);
/* Changes whenever offers are made, taken or recalled. */
uint64_t ipcrt_reader_mark(const struct ipcrt_reader *reader);

#endif
