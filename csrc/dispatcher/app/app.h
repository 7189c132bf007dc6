/* The app layer: connected apps, what they send, and what they are offered.
 *
 * A *client* is one connection. A *route* carries its sends to one or more *targets*, on credit or
 * as *pending sends* that wait for a status. A *feed* offers a queue's entries to a client.
 *
 * Reading a record never reads another lane. Whatever needs that (a recall of credit, a last call)
 * is left to the serving of dirty queues, which ends each pass of the scan. */
#ifndef IPCRT_APP_H
#define IPCRT_APP_H

#include "../../shared/ring.h"
#include "../queue/queue.h"

#define STREAM 16u /* this many messages from one lane in one pass make a stream */
/* How long a waiting reader may leave an offer untaken while another reader, or a dropping limit,
 * wants it. */
#define GRACE_NS (10 * MILLISECONDS)

struct client {
    struct party party;
    struct ipcrt_lanes *lanes; /* NULL once closed */
    struct ipcrt_ring out;
    int bell;
    bool broken;
    uint64_t streaming_until_ns;
    uint32_t run; /* sends on credit since it last asked for anything */
    uint32_t signal, control_count, awaited_count, open_request_count;
    uint64_t number, event_head, busy_ns;
    struct ipcrt_account *account;
    ARRAY(struct ipcrt_event) events; /* not yet in the lanes */
    ARRAY(struct route *) routes;     /* these three by slot */
    ARRAY(struct feed *) feeds;
    ARRAY(struct arena *) arenas;
    ARRAY(struct body *) leases;
    ARRAY(uint32_t) free_leases;
    struct pending_send *staged;
    struct list pending_sends, route_list, open_requests;
    struct list offering; /* of its feeds that have offers out */
    struct list in_active, in_signalled;
    char name[IPCRT_MAX_NAME + 1];
};
_Static_assert(offsetof(struct client, party) == 0, "party_release frees the client");

struct target {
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
    struct list in_wanting, in_client;
    size_t target_count;
    struct target targets[];
};

/* One message of a pending send, for one queue. */
struct item {
    struct entry *entry; /* NULL if a key shows that it was sent before */
    struct route *route; /* NULL if it came from a link */
    struct pending_send *pending;
    struct list in_waiters;
    uint64_t arrived; /* its queue's count when it joined the line */
    bool keyed;
    bool blocked; /* a lone send that has been tried, and that only room can move */
    uint64_t key[2];
};

/* Sends and acks that take effect together, once there is room for all. */
struct pending_send {
    struct client *client;
    uint64_t serial;
    ARRAY(struct item) items;
    ARRAY(struct entry *) acks;
    bool synchronous, has_waited;
    uint16_t refusal;                  /* the status that it gets if it has to wait, or 0 */
    uint16_t failure;                  /* the status that it gets in any case, or 0 */
    uint32_t obstacle;                 /* as `detail` in struct ipcrt_event */
    const struct queue *obstructed_at; /* the queue whose limit that is */
    struct list in_client;
};

#define EACH_ITEM(item, pending)                                                                   \
    for (struct item *item = (pending)->items.at;                                                  \
         item && item < (pending)->items.at + (pending)->items.count; item++)

struct offered {
    handle entry;
    uint32_t lease;
    uint64_t end; /* where the cursor stands once it is taken */
};

/* What is known of a feed's reader. An IPCRT_WANT sets all three bits. A take clears them, unless
 * the want is newer than the last serving; so does losing the offers to another reader. */
enum reader_state {
    READER_IDLE = 0,
    READER_JUST_ASKED = 1, /* until the next serving, which may claim other feeds' offers for it */
    READER_WAITS = 2,      /* until its demand is seen to be 0 */
    READER_EXPECTED = 4, /* even if its call gives up it will be back, so it gets one offer ahead */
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
    enum reader_state reader;
    uint64_t offered_ns;
    uint64_t
        grace_until_ns; /* until then its offers answer a call that waits; 0 once any is taken */
    uint64_t turn;      /* its place in the line */
    uint64_t tasks;     /* taken, and not finished by its app */
    struct selector selector;
    ARRAY(uint64_t) last_calls;
    struct list in_line, in_bucket, in_offering, in_client_offering;
    uint64_t contexts[IPCRT_CONTEXTS]; /* the number of the origin that the app has in each slot */
};

/* Callbacks, which the link layer defines. */

void on_request_answered(struct entry *reply, struct ipcrt_id request);
bool on_remote_reply(struct ipcrt_id request); /* returns whether the reply was awaited */
void on_client_closing(struct client *client);

/* The files follow, lowest first. client.c: */

extern struct clients {
    struct list active;    /* those whose lanes are not parked */
    struct list signalled; /* those with news that they have not been told of */
    int epoll;             /* for their bells */
} clients;

/* What this layer and the scan tell each other about the current pass. */
extern struct pass {
    uint64_t moved;       /* messages read or taken; a large one counts as several */
    bool inspecting;      /* Python is about to look at the queues */
    bool senders_blocked; /* by a queue that holds too little for the scan to nap */
    bool last_call;       /* a feed is waiting for all lanes to be drained */
} this_pass;

void clients_init(int epoll);
void client_break(struct client *client, const char *error);
void client_tell(struct party *party, uint64_t serial, unsigned kind, unsigned code,
                 uint32_t detail);
void client_wake(struct client *client);
bool client_park(struct client *client);
void client_publish(struct client *client);

static inline struct client *client_of(struct party *party) {
    return container_of(party, struct client, party);
}

static inline void client_status(struct client *client, uint64_t serial, unsigned status) {
    party_status(&client->party, serial, status);
}

static inline void client_signal(struct client *client) {
    list_add(&clients.signalled, &client->in_signalled);
}

/* lease.c */
uint32_t lease_open(struct client *reader, struct body *body);
void lease_close(struct client *reader, uint32_t lease, bool never_release);

/* request.c */
void request_open(const struct entry *request, struct client *taker);
bool request_is_open(struct ipcrt_id id);
void requests_fail(struct client *client);

/* credit.c */
void credit_spend(struct route *route, size_t size);
void credit_want(struct route *route);
void credit_unwant(struct route *route);
void credit_revoke(struct route *route);
void credit_grant_all(void);

static inline struct ipcrt_grant *route_grant(const struct route *route) {
    return &route->client->lanes->grants[route->slot];
}

/* pending.c */
struct pending_send *pending_new(struct client *client);
struct pending_send *pending_find(struct client *client, uint64_t serial);
void pending_trace(const struct pending_send *pending, unsigned step, unsigned status);
void pending_finish(struct pending_send *pending, unsigned status); /* status 0 tells nobody */
void pending_handed_over(struct entry *entry);
void pending_cancel(struct pending_send *pending);
void pending_abort(struct pending_send *pending, unsigned status);
void pending_item_set_blocked(struct item *item, bool blocked);
void pending_item_leave_line(struct item *item);

static inline uint32_t item_obstacle(const struct item *item, unsigned limit) {
    return limit | (item->route ? (uint32_t)item->route->slot << 16 : 0);
}

/* dormant.c */
void dormant_init(void);
void dormant_add(struct feed *feed);
void dormant_wake(struct feed *feed);
bool dormant_any_wanted(struct queue *queue);

/* app/feed.c */
void feed_describe_entry(const struct entry *entry, struct ipcrt_offer *offer);
bool feed_shows_arena(const struct entry *entry);
bool feed_carries(const struct feed *feed, const struct entry *entry);
void feed_join_line(struct feed *feed);
bool feed_offer(struct feed *feed, struct entry *entry);
struct entry *feed_offered(const struct feed *feed, uint32_t index);
void feed_publish(struct feed *feed);
void feed_hand_over(struct entry *entry, struct client *taker);
bool feed_reap(struct feed *feed);
void feeds_reap(struct queue *queue);
void feed_recall(struct feed *feed);

/* How many messages the app is waiting for. */
static inline uint32_t feed_demand(const struct feed *feed) {
    return feed->reader & READER_WAITS ? LOAD(feed->state->demand) : 0;
}

/* deferred_drop.c */
bool victim_is_wanted(const struct entry *entry, const struct entry *newcomer);
void victims_review(struct queue *queue);

/* room.c */
enum fit { FITS, FITS_AFTER_RECALL, BLOCKED, REJECTED, NEVER_FITS };
enum fit room_make(struct pending_send *pending, const struct queue *reaped);
void room_admit(struct entry *entry);
void room_deinit(void);

/* admission.c */
void admission_submit(struct pending_send *pending, uint64_t serial, bool plain);
enum fit admission_try(struct pending_send *pending, const struct queue *reaped);

/* lane.c */
#define WHOLE_LANE UINT64_MAX
bool lane_read(struct client *client, uint64_t max_bytes); /* returns whether there was anything */

/* recall.c */
void recall_route_credit(struct route *route);
void recall_queue_credit(struct queue *queue);

/* waiters.c */
void waiters_admit(struct queue *queue);
void waiters_admit_all(struct queue *queue);
void waiters_withdraw(struct queue *queue);

/* delivery.c */
void delivery_serve(struct queue *queue);

/* manage.c. It, task.c, route.c and connection.c are otherwise called only through api.h. */
void manage_init_queue(struct queue *queue);

#endif
