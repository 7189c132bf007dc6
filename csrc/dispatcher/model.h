/* The dispatcher's private state. No app can reach any of it.
 *
 * An *entry* is one message in one *queue*. Its *origin* says who sent it where, with what type;
 * a *flow* is an origin in a queue, and belongs to four *groups*: the pool, the sender, the type
 * and the pair of those. A *route* carries a client's sends to its flows, on credit or as
 * *parcels* that wait for a status. A *feed* offers a queue's entries to a client.
 *
 * Reading a record never reads another lane. Whatever needs that (a recall of credit, a last call)
 * is left to the serving of stirred queues, which ends each pass of the scan. */
#ifndef IPCRT_MODEL_H
#define IPCRT_MODEL_H

#include "../shared/identity.h"
#include "../shared/ring.h"
#include "../shared/wait.h"
#include "api.h"
#include "containers.h"

typedef uint32_t handle; /* names an entry; 0 is none */

/* The chains that an entry can be in. The first four are also the kinds of group. */
enum chain {
    BY_POOL,
    BY_TYPE,
    BY_SENDER,
    BY_PAIR,
    BY_ID,
    BY_CORRELATION,
    BY_HOLDER,
    BY_TIMER,
    CHAINS
};
#define GROUP_KINDS 4

enum entry_state { OUTSIDE, READY, OFFERED, DELAYED, HELD };

enum entry_flag {
    CONFIRMS = IPCRT_CONFIRM_ARRIVED | IPCRT_CONFIRM_CONSUMED,
    FROM_SENDER = IPCRT_PERSISTENT | CONFIRMS | IPCRT_CONFIRM_BY_MESSAGE,
    SUSPECT = 16, /* its consumer died, so it is offered alone; the store keeps this too */
    SYNCHRONOUS = 32,
    STORING = 64,  /* the journal refers to it, and it is not offered yet */
    PLEDGED = 128, /* a transaction will acknowledge it */
    VICTIM = 256,  /* of the plan being made; between plans, deferred (see victim.c) */
    TIMED = 512,
    AT_RISK = 1024,    /* counted in its sender's `at_risk` */
    VOIDED = 2048,     /* the batch being written leaves it out of its manifest */
    BY_DEFAULT = 4096, /* across a link, its persistence is for the destination to say */
    FOLLOWED = 8192,   /* it has an errand or a trail */
    AWAITED = 16384,   /* a reply that paid a debt, here or on another system */
    /* A request that expires with its asker's time-out and leaves no letter, or a letter that the
     * bound on expired ones may drop. The store keeps this too. */
    DISPOSABLE = 32768,
};

struct entry {
    struct flow *flow;
    struct body *body; /* NULL while it is only on disk */
    uint64_t serial, order, created_ns;
    uint64_t expires_ns; /* as in struct ipcrt_offer */
    struct ipcrt_shape shape;
    union {
        struct feed *feed;     /* OFFERED */
        struct client *holder; /* HELD */
        uint64_t due_ns;       /* DELAYED */
        uint64_t wanted_ns;    /* READY: not 0 if a reader waits for the disk to give it up */
    };
    handle self;
    uint16_t flags;
    uint8_t state, priority;
    union {
        struct {
            uint32_t pack : 23;    /* its pack's place in core.packs, or 0 */
            uint32_t returned : 1; /* a consumer may have seen it, even if that did not count */
            uint32_t pack_slot : 8;
            uint16_t deliveries, timer_slot : 12, outcome : 4;
        };
        uint64_t history; /* cleared as one word: a load that spans two fresh stores stalls */
    };
    union {
        uint64_t correlation; /* a hash, or 0 */
        uint64_t ticket; /* in a replicated queue, which has no selectors: its carrier's serial */
    };
    struct {
        handle prev, next; /* the first's `prev` is the last */
    } links[CHAINS];
};
_Static_assert(sizeof(struct entry) == 152, "with its pack slot and id bucket, 160 bytes");

struct body {
    uint32_t references, size;
    const uint8_t *data;
    struct ipcrt_account *account;
    struct arena *arena; /* NULL if the bytes are the dispatcher's own */
    uint32_t loans;      /* references that only keep a reader's view valid */
    uint16_t pins;
    uint8_t size_class;
    bool never_release;
    struct list in_arena; /* without an arena, small payloads start here */
};

struct arena {
    const uint8_t *bytes;
    size_t size, page_size;
    uint32_t number;
    uint64_t audience;
    struct client *sender; /* NULL once retired */
    unsigned slot;
    struct filler *filler; /* in place of a sender, if the dispatcher writes it */
    struct list bodies;
    struct ipcrt_arena_use use;
};

struct origin {
    struct table_node node;
    uint32_t references;
    uint64_t number, id_prefix;
    struct client *client; /* who gets its receipts, or NULL */
    const char *sender, *type;
    unsigned tracers; /* those whose patterns it fits, as of `tracers_version` */
    uint64_t tracers_version;
    bool asks, answers; /* its messages are requests, or replies */
    bool from_afar;     /* they came over a link */
    bool published;     /* to a topic */
    bool reports;       /* they are the runtime's confirmations or notifications */
    struct list flows;
    size_t size;
    char bytes[];
};

struct group {
    uint32_t stored, held, reserved;   /* synchronous entries are not counted */
    uint32_t reports;                  /* of the stored; dropping limits ignore them */
    uint32_t incoming, victims, acked; /* scratch of the plan being made */
    uint16_t filled, fresh_priorities; /* a bit for each priority */
    handle first[IPCRT_PRIORITIES];
    handle fresh[IPCRT_PRIORITIES]; /* nothing before it is READY */
    uint64_t blocks_at, drops_at;   /* the lowest of its limits that wait, and that drop */
    handle leading_report; /* in its chain only reports precede it, if it has this order: */
    uint64_t leading_report_order;
    ARRAY(uint16_t) limits; /* the numbers of those that apply */
    enum chain kind;
    uint32_t references;
    struct table_node node;
    struct list in_queue;
    const char *sender, *type;
};

struct flow {
    struct queue *queue;
    struct origin *origin;
    struct group *groups[GROUP_KINDS];
    struct spool *spool; /* in a transmission queue, with the epoch of the origin */
    uint64_t epoch;
    uint64_t audience;
    uint32_t references;
    uint32_t manifest_index;
    bool tallied; /* its entries have counts of their own, as reports or as dead letters */
    uint64_t manifest_stamp;
    struct list in_origin;
};

struct hash_index {
    handle *buckets; /* NULL until a selector needs it */
    uint32_t capacity;
};

struct queue {
    struct group pool;
    uint64_t bytes, held_bytes, reserved_bytes, report_bytes;
    uint64_t incoming_bytes, victim_bytes, acked_bytes;
    uint32_t linked; /* entries in the pool, in any state */
    handle deferred; /* victims that a reader may yet take */
    uint32_t stored_at[IPCRT_PRIORITIES];
    uint64_t arrivals_at[IPCRT_PRIORITIES];
    bool grouped;          /* whether entries are chained by sender and type too */
    uint8_t counted_kinds; /* groups that limits look at keep counts: 1 or GROUP_KINDS */
    bool drops, watched, watched_for_hunger, enriched, deleted;
    uint16_t saving_for; /* the number of the limit that the next two are about */
    bool starved; /* a waiter lacks bytes, or several places, so none are promised to others */
    bool saving;  /* that waiter has been overtaken enough, so those behind it wait too */
    bool hungry;  /* a reader is waiting, and nothing here is for it */
    enum ipcrt_queue_kind kind;
    struct ipcrt_queue_settings settings;
    struct ipcrt_queue_counters *counters;
    ARRAY(struct ipcrt_limit) limits;
    struct hash_index by_id, by_correlation;
    struct table group_table;
    struct list groups[GROUP_KINDS];
    uint64_t groups_version;
    struct list credited; /* of legs */
    uint32_t thirsty;     /* routes that want credit in this pass */
    struct list waiters;  /* of items, longest first */
    uint32_t patient;     /* how many of those are */
    struct list line;     /* of feeds that may be offered to */
    struct list dormant;  /* of feeds taken out of that line */
    struct list stocked;  /* of feeds with offers out */
    uint64_t turns;
    struct list in_stirred, in_review;
    uint64_t review_ns, admitted_ns;
    uint64_t finished, written_off; /* tasks */
    bool joined, delegated;
    bool resting;     /* its waiters are being left until there is room worth waking them for */
    uint64_t room_at; /* Python is told when it holds fewer bytes than this */
    struct pack *open_pack;
    uint32_t references;
    uint64_t number;
    struct table_node node;
    char name[];
};

struct leg {
    struct route *route;
    struct flow *flow;
    struct list in_credited;
    uint64_t key_salt[2];
    bool persistent; /* its queue's default */
};

struct route {
    struct client *client;
    uint16_t slot, epoch;
    uint32_t places, granted_places; /* what is left, and the total of this epoch */
    uint64_t bytes, granted_bytes;
    uint64_t in_doubt; /* 1 + the serial of the last send that got no status, or 0 */
    uint32_t window, last_size;
    uint64_t granted_ns, audience;
    struct list in_thirsty, in_client;
    size_t leg_count;
    struct leg legs[];
};

struct item {
    struct entry *entry; /* NULL if a key shows that it was sent before */
    struct route *route;
    struct parcel *parcel;
    struct list in_waiters;
    uint64_t arrived; /* its queue's count when it joined the line */
    bool keyed;
    bool patient; /* a lone send that was found blocked, and that only room can move */
    uint64_t key[2];
};

/* Sends and acks that take effect together, once there is room for all. */
struct parcel {
    struct client *client;
    uint64_t serial;
    ARRAY(struct item) items;
    ARRAY(struct entry *) acks;
    bool synchronous, has_waited;
    uint16_t refusal;                  /* the status that it gets if it has to wait, or 0 */
    uint16_t doomed;                   /* the status that it gets in any case, or 0 */
    uint32_t obstacle;                 /* as `detail` in struct ipcrt_event */
    const struct queue *obstructed_at; /* the queue whose limit that is */
    struct list in_client;
};

#define EACH_ITEM(item, parcel)                                                                    \
    for (struct item *item = (parcel)->items.at;                                                   \
         item && item < (parcel)->items.at + (parcel)->items.count; item++)

struct selector {
    struct ipcrt_selector header;
    uint64_t correlation;
    uint64_t term;  /* the hash of something that every match has, or 0 */
    char *patterns; /* NULL matches any sender and type */
    ARRAY(struct group *) groups;
    uint64_t groups_version;
    bool resolved;
};

struct offered {
    handle entry;
    uint32_t loan;
    uint64_t end; /* where the cursor stands once it is taken */
};

struct feed {
    struct client *client;
    struct queue *queue;
    struct ipcrt_feed_state *state;
    struct ipcrt_ring ring;
    struct offered *offers; /* circular */
    uint32_t first, count, capacity;
    uint32_t streak; /* takes since it last got in another's way */
    uint16_t slot, generation;
    bool asking, poked, hopeful;
    uint64_t offered_ns;
    uint64_t hand_over_ns; /* until then its offers answer a call that waits; 0 once any is taken */
    uint64_t turn;         /* its place in the line */
    uint64_t tasks;        /* taken, and not finished by its app */
    struct selector selector;
    ARRAY(uint64_t) last_calls;
    struct list in_line, in_bucket, in_stocked, in_client_stocked;
    uint64_t contexts[IPCRT_CONTEXTS]; /* the number of the origin that the app has in each slot */
};

struct client {
    struct ipcrt_lanes *lanes; /* NULL once closed */
    struct ipcrt_ring out;
    int bell;
    bool broken;
    uint64_t streaming_until_ns;
    uint32_t run; /* sends on credit since it last asked for anything */
    uint32_t signal, control_count, references, errand_count, debt_count;
    uint64_t number, event_head, at_risk, busy_ns;
    uint64_t last_batch; /* the journal batch that holds its last ack */
    struct ipcrt_account *account;
    struct ipcrt_app_counters *counters;
    ARRAY(struct ipcrt_event) events; /* not yet in the lanes */
    ARRAY(struct route *) routes;     /* these three by slot */
    ARRAY(struct feed *) feeds;
    ARRAY(struct arena *) arenas;
    ARRAY(struct body *) loans;
    ARRAY(uint32_t) free_loans;
    handle held;
    struct parcel *staged;
    struct list parcels, route_list, stocked, debts;
    struct list in_active, in_signalled;
    char name[IPCRT_MAX_NAME + 1];
};

#define SLOT(array, slot) ((slot) < (array).count ? (array).at[slot] : NULL)
#define SET_SLOT(array, slot, value)                                                               \
    do {                                                                                           \
        while ((array).count <= (slot))                                                            \
            PUSH(array, NULL);                                                                     \
        (array).at[slot] = (value);                                                                \
    } while (0)

#define CHUNK_BITS 12
#define STREAM 16u /* this many messages from one lane in one pass make a stream */
/* How long a waiting reader may leave an offer untaken while another reader, or a dropping limit,
 * wants it. */
#define GRACE_NS (10 * MILLISECONDS)

struct core {
    uint64_t now_ns, wall_ns; /* read once a pass */
    uint64_t next_order, volatile_count;
    uint64_t moved;  /* messages read or taken in this pass; a large one counts as several */
    bool inspecting; /* Python is about to look at the queues */
    bool pressed;    /* in this pass, a sender waited on a queue that holds too little to nap on */
    uint64_t bridge_busy_until_ns; /* it needs a core for that long, so spinning would rob it */
    ARRAY(struct entry *) chunks;
    struct queue *dead;
    struct client
        *courier;       /* stands for all links: it has no lanes, and its statuses are notices */
    struct list spools; /* that have something new */
    struct table queues;
    struct list active;    /* clients whose lanes are not parked */
    struct list signalled; /* clients with news that they have not been told of */
    struct list stirred;   /* queues to serve */
    struct list review;    /* queues to serve again shortly */
    struct list thirsty;   /* routes that want credit */
    bool last_call;        /* a feed is waiting for all lanes to be drained */
    unsigned tracers;      /* a bit for each */
    int epoll;
    ARRAY(struct ipcrt_notice) notices;
    ARRAY(struct pack *) packs;
};

extern struct core core;

static inline struct entry *entry_at(handle entry) {
    return &core.chunks.at[entry >> CHUNK_BITS][entry & ((1u << CHUNK_BITS) - 1)];
}

/* A stream's entries lie side by side (see shelf.c). This is the
 * one that will probably come `distance` after it, and is good only for prefetching. */
static inline struct entry *entry_ahead(struct entry *entry, unsigned distance) {
    return (entry->self & ((1u << CHUNK_BITS) - 1)) + distance < 1u << CHUNK_BITS ? entry + distance
                                                                                  : entry;
}

static inline void entry_prefetch(const struct entry *entry) {
    WILL_WRITE(entry);
    WILL_WRITE((const char *)entry + 64);
    WILL_WRITE((const char *)entry + 128);
}

static inline struct entry *entry_or_null(handle entry) { return entry ? entry_at(entry) : NULL; }
static inline size_t entry_size(const struct entry *entry) {
    return ipcrt_shape_size(entry->shape);
}

static inline struct ipcrt_id entry_id(const struct entry *entry) {
    return (struct ipcrt_id){entry->flow->origin->id_prefix, entry->serial};
}

static inline bool entry_is_report(const struct entry *entry) {
    return entry->flow->origin->reports;
}

static inline bool entry_precedes(const struct entry *a, const struct entry *b) {
    return a->priority != b->priority ? a->priority > b->priority : a->order < b->order;
}

static inline bool entry_overdue(const struct entry *entry) {
    return entry->expires_ns && !entry->outcome && entry->expires_ns <= core.now_ns;
}

static inline unsigned top_priority(unsigned mask) { return 31 - (unsigned)__builtin_clz(mask); }
static inline void queue_stir(struct queue *queue) { list_add(&core.stirred, &queue->in_stirred); }

static inline void client_signal(struct client *client) {
    list_add(&core.signalled, &client->in_signalled);
}

#include "parts.h"

#endif
