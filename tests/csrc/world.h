/* The random driver. *Players* are apps, the *operator* does what Python would, the *ledger* knows
 * what must have become of each message, and the invariants look inside the dispatcher. */
#ifndef TESTS_WORLD_H
#define TESTS_WORLD_H

#include "fakes.h"

/* Only the rogue uses the last; the ones before FIRST_OWN are standing. */
enum { DEAD, FIRST_OWN = 4, ROGUES_QUEUE = 6, QUEUES };
enum { PLAYERS = 4, ROUTES = 4, FEEDS = 2, LARGEST = 40000 };
#define UNTRACKED 0 /* the id of the rogue's messages and the runtime's own */

struct place {
    struct queue *queue;
    struct ipcrt_queue_counters counters;
    bool may_drop, keep_dropped; /* for the whole run */
    bool overfull;               /* it has not been within its limits since they changed */
};

struct message {
    struct ipcrt_shape shape;
    unsigned copies, ended, present;
    bool keyed, sent, lossy;
    bool unsure; /* an app went before it heard */
    bool reached_journal;
};

struct held {
    uint32_t handle, id;
};

/* A record that a player wrote and must hear about, or that is part of a transaction. */
struct call {
    uint64_t serial;
    struct held subject;
    size_t first_staged; /* of a commit */
    uint8_t kind, flags, receipts;
    bool open, on_disk, assumed;
};

struct connection {
    ARRAY(struct call) calls;
};

struct player {
    struct app app;
    struct ipcrt_account account;
    bool rogue;
    struct sending {
        struct route *route;
        struct ipcrt_credit credit;
        unsigned places; /* a bit for each of its queues */
    } routes[ROUTES];
    struct reading {
        struct feed *feed;
        struct ipcrt_reader reader;
        unsigned place;
        uint16_t generation;
        uint64_t prefixes[IPCRT_CONTEXTS];
    } feeds[FEEDS];
    struct arena *arena;
    struct ipcrt_arena allocator;
    ARRAY(struct held) held;
    size_t first_staged;
};

struct mapped_arena {
    struct arena *arena; /* NULL once closed */
    uint8_t *bytes;
};

struct world {
    struct place places[QUEUES];
    struct player players[PLAYERS];
    ARRAY(struct message) messages;
    ARRAY(struct connection) connections; /* by number */
    ARRAY(struct mapped_arena) arenas;    /* by number */
    ARRAY(uint64_t) loads;
    uint64_t dropped;
    bool has_rogue, disk_fails;
    bool roomy; /* few limits bite, so that credit and prefetching get going */
};
extern struct world world;

/* What happened in all runs together, to show that the driver reaches it. */
struct coverage {
    uint64_t statuses[IPCRT_EMPTY + 1], outcomes[IPCRT_REPEATED + 1];
    uint64_t credited, in_doubt, taken, lost_races, fetched, leases, loads, retries, expelled;
};
extern struct coverage coverage;

#define EACH_ENTRY(entry, group)                                                                   \
    for (unsigned priority = 0; priority < IPCRT_PRIORITIES; priority++)                           \
        for (struct entry *entry = entry_or_null((group)->first[priority]); entry;                 \
             entry = entry_or_null(entry->links[(group)->kind].next))

/* ledger.c */
void ledger_payload(uint32_t id, struct ipcrt_shape shape, uint8_t *payload);
void ledger_check_payload(uint32_t id, const void *payload);
uint32_t ledger_id(uint64_t prefix, uint64_t serial);
struct message *ledger_message(const struct entry *entry);
struct connection *ledger_connection(const struct player *player);
void ledger_hear(struct player *player);
void ledger_part(struct player *player, bool disk_idle);
void ledger_balance(void);

/* player.c */
void player_open(struct player *player);
void player_act(struct player *player);
void player_leave_place(struct player *player, unsigned place);
void player_close(struct player *player, bool orderly);

/* operator.c */
void operator_pass(void);
void operator_quiesce(void);
void play(uint64_t seed);

/* invariants.c */
void check_counts(void);
void check_at_rest(void);

void run_units(void);
void run_cases(void);

#endif
