/* The memory that one app shares with the dispatcher. It is a format: a change needs a new
 * IPCRT_PROTOCOL. The app can write all of it, so the dispatcher treats all of it as input. The
 * file is sparse: only the parts in use cost memory. */
#ifndef IPCRT_LAYOUT_H
#define IPCRT_LAYOUT_H

#include "atomics.h"
#include "base.h"
#include "constants.h"

#define IPCRT_MAGIC (UINT64_C(0x6970637274000000) + IPCRT_PROTOCOL)
#define IPCRT_EVENTS 4096u
#define IPCRT_CONTEXTS 256u
#define IPCRT_BLOCK_UNIT 64u /* the alignment of payloads in an arena */

struct ipcrt_record {
    uint16_t words; /* its length in units of 8 bytes */
    uint8_t kind, flags;
    uint32_t argument;
};

/* A payload is the body, then the encoded headers, then the correlation id. */
struct ipcrt_shape {
    uint32_t body;
    uint16_t headers;
    uint8_t correlation, content;
};

static inline size_t ipcrt_shape_size(struct ipcrt_shape shape) {
    return (size_t)shape.body + shape.headers + shape.correlation;
}

/* Followed by the key if IPCRT_KEYED, by a struct ipcrt_broker_identity if `from_broker`, and by
 * the payload unless IPCRT_IN_ARENA. The record's position in FIFOOut is the message's serial. */
struct ipcrt_send {
    struct ipcrt_record record; /* argument: route, and the epoch of its credit above */
    struct ipcrt_shape shape;
    uint64_t expires_ns; /* monotonic; 0 for the queue's default */
    uint32_t block;      /* its offset in the arena, in units of IPCRT_BLOCK_UNIT */
    uint16_t arena;
    uint8_t priority;
    uint8_t by_default : 1;       /* the sender left its persistence to the queue */
    uint8_t ttl_from_timeout : 1; /* a request that lives for as long as its asker waits */
    uint8_t from_broker : 1;      /* only to a replicated queue, and never on credit */
    uint8_t unused : 5;
};

/* What a message keeps from its time in a broker, in place of what a new send would get. */
struct ipcrt_broker_identity {
    uint64_t serial, created_ns, deliveries;
};

/* Followed by the payload unless IPCRT_IN_ARENA or IPCRT_ELSEWHERE. */
struct ipcrt_offer {
    struct ipcrt_record record; /* argument: the handle that acknowledges it */
    struct ipcrt_shape shape;
    uint64_t serial, created_ns;
    uint64_t expires_ns; /* monotonic, or 0; of a dead letter, the wall time of its death */
    uint16_t deliveries, generation;
    uint8_t context, priority, outcome, unused;
    uint32_t arena, block, lease, unused_too; /* present only with IPCRT_IN_ARENA */
};
#define IPCRT_SHORT_OFFER offsetof(struct ipcrt_offer, arena)

/* Followed by the correlation id, then by pairs of NUL-terminated sender and type patterns, empty
 * for "any". A message must match the first pair, and one of the others if there are any. */
struct ipcrt_selector {
    uint64_t id_prefix, id_serial;
    uint16_t flags, correlation_size;
    uint32_t patterns_size;
};

enum ipcrt_event_kind { IPCRT_STATUS, IPCRT_RECEIPT };

struct ipcrt_event {
    uint64_t serial;
    uint16_t kind, code;
    uint32_t detail; /* of a refusal: the limit's number, and the route above */
};

/* Totals since the epoch began. They only grow until a recall starts the next one. */
struct ipcrt_grant {
    _Atomic uint32_t epoch, places;
    _Atomic uint64_t bytes;
};

struct ipcrt_feed_state {
    CACHE_ALIGNED _Atomic uint64_t
        cursor;              /* the app advances it to take, the dispatcher to recall */
    _Atomic uint32_t demand; /* how many messages the app is waiting for now */
    CACHE_ALIGNED _Atomic uint64_t head;
    _Atomic uint32_t delegated; /* set once any app has finished a task that it did not take */
};

struct ipcrt_lanes {
    /* written by the app */
    CACHE_ALIGNED _Atomic uint64_t out_head;
    _Atomic uint64_t magic;
    CACHE_ALIGNED _Atomic uint64_t event_tail;
    /* set by the side that sleeps, cleared by the side that rings */
    CACHE_ALIGNED _Atomic uint32_t app_asleep;
    CACHE_ALIGNED _Atomic uint32_t parked;
    _Atomic uint32_t
        dozing; /* the dispatcher will look soon: ring only before waiting for an answer */
    _Atomic uint32_t closed;
    /* written by the dispatcher */
    CACHE_ALIGNED _Atomic uint32_t signal; /* changes after anything below has */
    _Atomic uint32_t control_count;        /* of messages sent on the control socket */
    _Atomic uint64_t event_head;
    CACHE_ALIGNED _Atomic uint64_t out_tail;
    CACHE_ALIGNED _Atomic uint64_t at_risk; /* the app's non-persistent messages that are queued */
    CACHE_ALIGNED struct ipcrt_grant grants[IPCRT_ROUTES];
    struct ipcrt_event events[IPCRT_EVENTS];
    _Atomic uint32_t released[IPCRT_ARENAS][IPCRT_ARENA_PAGES];
    struct ipcrt_feed_state feeds[IPCRT_FEEDS];
    _Alignas(4096) uint8_t out[IPCRT_OUT_BYTES];
    /* FIFOIn: a ring for each thing that the app asks for, so that none holds up another */
    uint8_t wide[IPCRT_WIDE_FEEDS][IPCRT_WIDE_BYTES];
    uint8_t narrow[IPCRT_FEEDS - IPCRT_WIDE_FEEDS][IPCRT_NARROW_BYTES];
};

_Static_assert(sizeof(struct ipcrt_record) == 8, "the layout is a format");
_Static_assert(sizeof(struct ipcrt_send) == 32, "the layout is a format");
_Static_assert(sizeof(struct ipcrt_offer) == 64, "the layout is a format");
_Static_assert(sizeof(struct ipcrt_selector) == 24, "the layout is a format");
_Static_assert(sizeof(struct ipcrt_event) == 16, "the layout is a format");
_Static_assert(ATOMIC_LONG_LOCK_FREE == 2 && sizeof(long) == 8, "no lock may be shared");

#endif
