/* The queue layer: messages and the queues that hold them. It knows nothing of lanes, the disk or
 * links, and reaches them only through struct queue_kind, struct party and the callbacks below.
 *
 * An *entry* is one message in one queue, and the queue's entries are its *pool*. An entry's
 * *origin* says who sent it where, with what type. A *flow* is an origin in a queue, and belongs to
 * four *groups*: the pool, the sender, the type and the pair of those. A queue is *dirty* from any
 * change until it is next served. All of this is private: no app can reach it. */
#ifndef IPCRT_QUEUE_H
#define IPCRT_QUEUE_H

#include "../../shared/identity.h"
#include "../../shared/ring.h"
#include "../util/util.h"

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
#define IN_DEFERRED BY_HOLDER /* a deferred victim is never held */

enum entry_state { OUTSIDE, READY, OFFERED, DELAYED, HELD };

enum entry_flag {
    CONFIRMS = IPCRT_CONFIRM_ARRIVED | IPCRT_CONFIRM_CONSUMED,
    FROM_SENDER = IPCRT_PERSISTENT | CONFIRMS | IPCRT_CONFIRM_BY_MESSAGE,
    SUSPECT = 16,     /* its consumer died, so it is offered alone; the store keeps this too */
    SYNCHRONOUS = 32, /* it takes no place, and its sender waits until it is taken */
    STORING = 64,     /* the journal refers to it, and it is not offered yet */
    ACK_STAGED = 128, /* a transaction will acknowledge it */
    VICTIM = 256, /* of the plan being made; between plans, deferred (see app/deferred_drop.c) */
    TIMED = 512,
    AT_RISK = 1024,    /* counted in its sender's `at_risk` */
    OMITTED = 2048,    /* the batch being written leaves it out of its manifest */
    BY_DEFAULT = 4096, /* across a link, its persistence is for the destination to say */
    TRACKED = 8192,    /* an answer for it is awaited or owed across a link */
    AWAITED = 16384,   /* a reply that closed a request, here or on another system */
    /* A request that expires with its requester's timeout and leaves no letter, or a letter that
     * the bound on expired ones may drop. The store keeps this too. */
    DISPOSABLE = 32768,
};

#define PACK_BITS 23

struct entry {
    struct flow *flow;
    struct body *body; /* NULL while it is only on disk */
    uint64_t serial, order, created_ns;
    uint64_t expires_ns; /* as in struct ipcrt_offer */
    struct ipcrt_shape shape;
    union {
        struct feed *feed;    /* OFFERED */
        struct party *holder; /* HELD */
        uint64_t due_ns;      /* DELAYED */
        uint64_t wanted_ns;   /* READY: not 0 if a reader waits for the disk to give it up */
    };
    handle self;
    uint16_t flags;
    uint8_t state, priority;
    union {
        struct {
            uint32_t pack : PACK_BITS; /* its pack's place in pack_places, or 0 */
            uint32_t returned : 1;     /* a consumer may have seen it, even if that did not count */
            uint32_t pack_slot : 8;
            uint16_t deliveries, timer_slot : 12, outcome : 4;
        };
        uint64_t history; /* cleared as one word: a load that spans two fresh stores stalls */
    };
    union {
        uint64_t correlation; /* a hash, or 0 */
        uint64_t send_serial; /* in a replicated queue, which has no selectors */
    };
    struct {
        handle prev, next; /* the first's `prev` is the last */
    } links[CHAINS];
};
_Static_assert(sizeof(struct entry) == 152, "with its pack slot and id bucket, 160 bytes");

/* A sender or holder of entries. It is the first member of a client, and all that this layer and
 * the store know of one. */
struct party {
    uint32_t references;
    handle held;
    uint64_t at_risk;                 /* its non-persistent messages that are queued */
    _Atomic uint64_t *shared_at_risk; /* the copy in its lanes; NULL if it has none */
    uint64_t last_batch;              /* the journal batch that holds its last ack */
    struct ipcrt_app_counters *counters;
    const char *name;
    /* The arguments are the fields of struct ipcrt_event. */
    void (*tell)(struct party *party, uint64_t serial, unsigned kind, unsigned code,
                 uint32_t detail);
};

struct body {
    uint32_t references, size;
    const uint8_t *data;
    struct ipcrt_account *account;
    struct arena *arena; /* NULL if the bytes are the dispatcher's own */
    uint32_t leases;     /* references that only keep a reader's view valid */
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
    /* These four are NULL once it is retired. */
    _Atomic uint32_t *released; /* for each page */
    struct ipcrt_account *account;
    struct client *sender;
    struct allocator *allocator; /* in place of a sender, if the dispatcher writes it */
    unsigned slot;
    struct list bodies;
    struct ipcrt_arena_use use;
};

struct origin {
    struct table_node node;
    uint32_t references;
    uint64_t number, id_prefix;
    struct party *party; /* who gets its receipts, or NULL */
    const char *sender, *type;
    unsigned tracers; /* those whose patterns it fits, as of `tracers_version` */
    uint64_t tracers_version;
    bool asks, answers; /* its messages are requests, or replies */
    bool remote;        /* they came over a link */
    bool published;     /* to a topic */
    bool reports;       /* they are the runtime's confirmations or notifications */
    struct list flows;
    size_t size;
    char bytes[];
};

struct group {
    uint32_t stored, held, reserved;   /* synchronous entries are not counted */
    uint32_t reports;                  /* of the stored; dropping limits ignore them */
    uint32_t incoming, victims, acked; /* scratch of app/room.c */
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

/* How a kind of queue behaves; kinds.c has the table. Any operation may be NULL. */
struct queue_kind {
    bool durable;      /* it can hold persistent messages, and holds each until its ack */
    bool forwards;     /* its messages arrive when a link or a broker has acknowledged them */
    bool holds_copies; /* a broker has the originals, so none is at risk and none comes on credit */
    bool has_no_feeds;
    bool eager;   /* its one reader takes everything, so need not ask */
    bool ordered; /* it offers to one feed at a time, so that no take overtakes another */
    bool untraced;
    uint8_t offer_flags; /* added to every offer */

    void (*inserted)(struct entry *entry);  /* into the pool */
    void (*removed)(struct entry *entry);   /* from the pool */
    void (*available)(struct entry *entry); /* it has arrived, or its pack has been read */
    void (*flow_opened)(struct flow *flow);
    void (*flow_closed)(struct flow *flow);
    void (*take_identity)(struct entry *entry, const struct ipcrt_broker_identity *identity);
    /* These replace what is done by default. */
    uint64_t (*receipt_serial)(const struct entry *entry);
    void (*remove_dead)(struct entry *entry, unsigned outcome); /* in place of entry_remove */
    bool (*victim_is_wanted)(const struct entry *entry);
    uint64_t (*victim_deadline_ns)(struct entry *entry);
};

struct hash_index {
    handle *buckets; /* NULL until a selector needs it */
    uint32_t capacity;
};

/* The parts of a queue. These three belong to this layer. */

struct queue_contents {
    uint64_t bytes, held_bytes, report_bytes;
    uint32_t count;  /* of entries in the pool, in any state */
    handle deferred; /* victims that a reader may yet take */
    uint32_t stored_at[IPCRT_PRIORITIES];
    uint64_t arrivals_at[IPCRT_PRIORITIES];
    bool gained; /* a message, since the queue was last served */
};

struct queue_groups {
    bool chained;          /* whether entries are chained by sender and type too */
    uint8_t counted_kinds; /* groups that limits look at keep counts: 1 or GROUP_KINDS */
    uint64_t version;
    struct table table;
    struct list by_kind[GROUP_KINDS];
};

struct queue_index {
    struct hash_index by_id, by_correlation;
};

/* These six belong to the app layer, and no lower layer touches them. */

struct queue_credit {
    uint64_t bytes;
    struct list targets; /* of the routes that have credit here */
    uint32_t wanted_by;  /* how many routes want credit in this pass */
};

struct queue_room {
    uint64_t incoming_bytes, victim_bytes, acked_bytes; /* scratch of the plan being made */
};

struct queue_waiters {
    struct list line;        /* of items, longest waiting first */
    uint32_t blocked;        /* how many items in the line are `blocked` */
    bool starved, reserving; /* see app/waiters.c */
    uint16_t reserving_for;  /* the number of the limit that those two are about */
    bool batching;           /* waiters are left until there is room worth waking them for */
    uint64_t admitted_ns;
};

struct queue_readers {
    struct list line;     /* of feeds that may be offered to */
    struct list dormant;  /* of feeds taken out of that line */
    struct list offering; /* of feeds with offers out */
    uint64_t turns;
    bool waiting; /* a reader is waiting, and nothing here is for it */
};

struct queue_tasks {
    uint64_t finished, written_off;
    bool joined, delegated;
};

/* What Python wants a notice of. */
struct queue_watch {
    bool for_message, for_reader;
    uint64_t for_room_below; /* this many bytes */
};

struct queue {
    struct group pool;
    struct queue_contents contents;
    struct queue_groups groups;
    struct queue_index index;
    struct queue_kind kind;
    struct ipcrt_queue_settings settings;
    ARRAY(struct ipcrt_limit) limits;
    bool drops; /* whether any of its limits does */
    bool deleted;
    struct ipcrt_queue_counters *counters;
    struct list in_dirty, in_review;
    uint64_t review_ns;
    struct queue_credit credit;
    struct queue_room room;
    struct queue_waiters waiters;
    struct queue_readers readers;
    struct queue_tasks tasks;
    struct queue_watch watch;
    struct pack *open_pack; /* belongs to the store */
    uint32_t references;
    uint64_t number;
    struct table_node node;
    char name[];
};

/* Callbacks, which higher layers define. */

void on_entry_changed(struct entry *entry); /* in a way that the store keeps */
void on_stored_entry_gone(struct entry *entry);
void on_entry_ready(const struct entry *entry);
void on_offer_reclaimed(struct entry *entry); /* afterwards the entry is READY, or was taken */
void on_synchronous_expired(struct entry *entry);
void on_request_returned(const struct entry *request);
void on_reply_admitted(struct entry *reply);
void on_reply_expired(struct entry *reply);
void on_answer_expected(struct entry *entry); /* its sender is to hear when it is consumed */
void on_tracked_entry_resolved(struct entry *entry, unsigned outcome);

/* The note is an app's name, or NULL. */
typedef void entry_tracer(const struct entry *entry, unsigned step, unsigned code,
                          const char *note);
extern entry_tracer *active_tracer; /* NULL unless somebody is tracing */
#define TRACE(...) (UNLIKELY(active_tracer) ? active_tracer(__VA_ARGS__) : (void)0)

static inline bool party_is_connected(const struct party *party) { return party->shared_at_risk; }

static inline void party_status(struct party *party, uint64_t serial, unsigned status) {
    party->tell(party, serial, IPCRT_STATUS, status, IPCRT_NO_LIMIT);
}

static inline void party_receipt(struct party *party, uint64_t serial, unsigned outcome) {
    party->tell(party, serial, IPCRT_RECEIPT, outcome, 0);
}

static inline void party_release(struct party *party) {
    if (--party->references == 0)
        free(party);
}

/* The files follow, lowest first. slab.c: */

#define CHUNK_BITS 12
extern NAMED_ARRAY(chunks, struct entry *) slab_chunks;
void slabs_init(void);
void slabs_deinit(void);
struct entry *slab_take(uint64_t queue_number);
void slab_return(const struct entry *entry);

static inline struct entry *entry_at(handle entry) {
    return &slab_chunks.at[entry >> CHUNK_BITS][entry & ((1u << CHUNK_BITS) - 1)];
}

static inline struct entry *entry_or_null(handle entry) { return entry ? entry_at(entry) : NULL; }

/* For a handle that is input or may be stale: NULL unless the entry is in a pool. */
static inline struct entry *entry_find(handle entry) {
    if (entry >> CHUNK_BITS >= slab_chunks.count || entry_at(entry)->state == OUTSIDE)
        return NULL;
    return entry_at(entry);
}

/* The entry that will probably come `distance` later in a stream. Good only for prefetching. */
static inline struct entry *entry_ahead(struct entry *entry, unsigned distance) {
    return (entry->self & ((1u << CHUNK_BITS) - 1)) + distance < 1u << CHUNK_BITS ? entry + distance
                                                                                  : entry;
}

static inline void entry_prefetch(const struct entry *entry) {
    WILL_WRITE(entry);
    WILL_WRITE((const char *)entry + 64);
    WILL_WRITE((const char *)entry + 128);
}

/* chain.c */
void chain_append(handle *first, struct entry *entry, enum chain chain);
void chain_remove(handle *first, struct entry *entry, enum chain chain);

/* timer.c */
void timer_set(struct entry *entry);
void timer_clear(struct entry *entry);
void timers_run(void (*fire)(struct entry *));
uint64_t timers_next_ns(void);

/* body.c: a new body has no references */
struct body *body_new(size_t size, struct ipcrt_account *account, uint8_t **bytes);
struct body *body_in_arena(struct arena *arena, uint64_t offset, size_t size);
void body_copy_out(struct body *body);
void body_release(struct body *body);
void bodies_deinit(void);

/* arena.c */
struct arena *arena_map(int fd, size_t size, int protection, uint32_t number, uint64_t audience);
/* In one of the dispatcher's own arenas if that is given and has room, and else on the heap. */
struct body *arena_new_body(struct arena *arena, size_t size, uint8_t **bytes);
void arena_retire(struct arena *arena);

/* origin.c */
void origin_adopt(struct origin *origin, struct party *party);
void origin_confirm(struct origin *origin, uint64_t serial, unsigned flags, unsigned outcome);
bool origin_is_sound(const char *bytes, size_t size);

static inline const char *origin_field(const struct origin *origin, unsigned index) {
    return ipcrt_origin_field(origin->bytes, origin->size, index);
}

/* Queues. kinds.c makes one, app/manage.c changes it, queue/queue.c reads its counts, and
 * app/delivery.c watches it. */

extern struct all_queues {
    uint64_t next_order, volatile_count;
    struct queue *dead;
    struct table by_name;
    struct list dirty;  /* to be served in this pass */
    struct list review; /* to be served again shortly */
} all_queues;

void queues_init(void);
struct queue *queue_new(const struct queue_kind *kind, uint64_t number, const char *name,
                        struct ipcrt_queue_counters *counters);
void queue_review_in(struct queue *queue, uint64_t delay_ns);
void queue_release(struct queue *queue);

static inline void queue_mark_dirty(struct queue *queue) {
    list_add(&all_queues.dirty, &queue->in_dirty);
}

/* limit.c */

/* One limit as it bears on one flow. */
struct bound {
    struct queue *queue;
    struct group *group;
    const struct ipcrt_limit *limit;
    unsigned number;
    unsigned kinds_left, index;
};

#define EACH_BOUND(name, flow)                                                                     \
    for (struct bound name = {.queue = (flow)->queue,                                              \
                              .kinds_left = (flow)->queue->groups.counted_kinds};                  \
         limit_next_bound(&name, flow);)

void limits_set(struct queue *queue, const struct ipcrt_limit *limits, size_t count);
void limits_choose(struct queue *queue, struct group *group);
bool limit_next_bound(struct bound *bound, const struct flow *flow);
unsigned limit_of_zero(const struct flow *flow); /* IPCRT_NO_LIMIT unless the flow is synchronous */
bool limit_may_drop(const struct flow *flow);

static inline bool limit_drops(const struct ipcrt_limit *limit) {
    return limit->strategy >= IPCRT_DROP_OLDEST;
}

/* Whether being full can hold up or refuse a sender. */
static inline bool limit_waits(const struct ipcrt_limit *limit) {
    return !limit_drops(limit) || *limit->victim_type;
}

/* group.c */
struct group *group_acquire(struct queue *queue, enum chain kind, struct origin *origin);
void group_release(struct queue *queue, struct group *group);
struct group *group_find(struct queue *queue, enum chain kind, const char *sender,
                         const char *type);
uint64_t group_hash(enum chain kind, const char *sender, const char *type);

/* flow.c */
struct flow *flow_acquire(struct queue *queue, struct origin *origin);
void flow_release(struct flow *flow);

/* dead_letters.c */
void dead_letters_count(const struct entry *entry, int change);
struct entry *dead_letters_excess(void);
void dead_letters_deinit(void);

/* pool.c */

#define ALL_PRIORITIES ((1u << IPCRT_PRIORITIES) - 1)
#define EACH_IN_POOL(entry, queue)                                                                 \
    for (unsigned priority = 0; priority < IPCRT_PRIORITIES; priority++)                           \
        for (struct entry *entry = entry_or_null((queue)->pool.first[priority]); entry;            \
             entry = entry_or_null(entry->links[BY_POOL].next))

void pool_insert(struct entry *entry);
void pool_remove(struct entry *entry);
void pool_hold(struct entry *entry, struct party *holder);
void pool_unhold(struct entry *entry);
void pool_make_ready(struct entry *entry);
void pool_defer_victim(struct entry *entry);
struct entry *pool_first_ready(struct group *group, unsigned priorities);
void pool_group(struct queue *queue);
void pool_count_groups(struct queue *queue);
struct entry *pool_bucket(struct queue *queue, enum chain chain, uint64_t hash);

static inline unsigned top_priority(unsigned mask) { return 31 - (unsigned)__builtin_clz(mask); }
static inline uint64_t correlation_hash(const void *bytes, size_t size) {
    return hash_bytes(bytes, size, 0) | 1;
}

/* selector.c */

struct selector {
    struct ipcrt_selector header;
    uint64_t correlation;
    uint64_t term;  /* the hash of something that every match has, or 0 */
    char *patterns; /* NULL matches any sender and type */
    ARRAY(struct group *) groups;
    uint64_t groups_version;
    bool resolved;
};

bool selector_init(struct selector *selector, const uint8_t *bytes, size_t size);
void selector_deinit(struct selector *selector);
bool selector_matches(const struct selector *selector, const struct entry *entry);
bool selectors_may_overlap(const struct selector *a, const struct selector *b);
bool selector_may_find_more(struct selector *selector, struct queue *queue,
                            const struct entry *known);
struct entry *selector_first(struct selector *selector, struct queue *queue, unsigned priorities);
struct entry *selector_next(struct selector *selector, struct queue *queue);

/* entry.c */

#define BACKING_OFF NEVER /* as a delay: the queue's retry delay, doubled for each delivery */
#define MAX_DELAY_NS (UINT64_C(1) << 62)

struct entry *entry_new(struct flow *flow, struct body *body); /* takes a reference to each */
void entry_free(struct entry *entry);
void entry_set_shape(struct entry *entry, struct ipcrt_shape shape); /* its body must be here */
void entry_admit(struct entry *entry);
void entry_arrive(struct entry *entry);
void entry_keep_in_memory(struct entry *entry);
void entry_handed_over(struct entry *entry);
void entry_hold_back(struct entry *entry, uint64_t due_ns);
void entry_return(struct entry *entry, bool counts, uint64_t delay_ns);
bool entry_reclaim(struct entry *entry);
void entry_time_up(struct entry *entry);
void entry_move(struct entry *entry, struct queue *queue, struct origin *origin);
/* Each of these four does what the one before does, and more. */
void entry_resolve(struct entry *entry, unsigned outcome);
void entry_remove(struct entry *entry, unsigned outcome);     /* from its pool */
void entry_discard(struct entry *entry, unsigned outcome);    /* and frees it */
void entry_throw_away(struct entry *entry, unsigned outcome); /* and traces that */
void entry_consume(struct entry *entry);
void entry_dead_letter(struct entry *entry, unsigned outcome);
/* These two dead-letter it or throw it away, by its queue's settings. */
void entry_drop(struct entry *entry);
void entry_expire(struct entry *entry);

static inline size_t entry_size(const struct entry *entry) {
    return ipcrt_shape_size(entry->shape);
}

static inline struct ipcrt_id entry_id(const struct entry *entry) {
    return (struct ipcrt_id){entry->flow->origin->id_prefix, entry->serial};
}

static inline bool entry_is_report(const struct entry *entry) {
    return entry->flow->origin->reports;
}

static inline bool entry_is_request(const struct entry *entry) {
    return UNLIKELY(entry->flags & IPCRT_CONFIRM_CONSUMED) && entry->flow->origin->asks;
}

static inline bool entry_precedes(const struct entry *a, const struct entry *b) {
    return a->priority != b->priority ? a->priority > b->priority : a->order < b->order;
}

static inline bool entry_overdue(const struct entry *entry) {
    return entry->expires_ns && !entry->outcome && entry->expires_ns <= clocks.now_ns;
}

#endif
