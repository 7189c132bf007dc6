/* What the dispatcher's Python calls. cffi reads this file, so it holds only plain declarations. A
 * process runs one dispatcher, on one thread; the exceptions are marked. */
#ifndef IPCRT_API_H
#define IPCRT_API_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "../shared/constants.h"

struct client;
struct queue;
struct origin;
struct route;
struct feed;
struct arena;
struct body;
struct spool;
struct tracer;

bool ipcrt_pattern_match(const char *pattern, const char *text); /* any thread */

/* For a daemon: stops the allocator from giving back, and faulting in again, each frame's pages. */
void ipcrt_keep_heap(void);

/* util/syscalls.c: any thread. Each returns a descriptor, or -1 and sets errno. */

int ipcrt_memfd_create(const char *name, unsigned flags);
int ipcrt_pidfd_open(int pid);

/* Any thread. A number that changes whenever `path` leads to another file, or that file changes; 0
 * if it is out of reach. The store asks before each commit, where os.stat is too slow. */
uint64_t ipcrt_path_signature(const char *path);

/* scan.c and util/notice.c */

enum ipcrt_notice_kind {
    IPCRT_PROTOCOL_ERROR, /* subject: the client's number; text: what it did */
    IPCRT_QUEUE_CHANGED,  /* subject: the number of a watched queue, which is watched no longer */
    IPCRT_ANSWER,         /* subject: a serial; code: its outcome; flags: its own; origin: owned */
    IPCRT_LOAD,           /* subject: a pack whose bodies are needed */
    IPCRT_NOTED,          /* subject: a note; code: its status */
    IPCRT_DAMAGED,        /* subject: a serial; origin: owned */
    IPCRT_TASKS_DONE,     /* subject: the number of a joined queue */
    IPCRT_STORE_FAILED,
    IPCRT_READER_WAITING, /* subject: the number of a queue that was watched for that */
    IPCRT_SPOOLED,        /* see ipcrt_spool_next_dirty */
    IPCRT_ROOM,           /* in a queue that was watched for it */
    IPCRT_INTAKE_STATUS,  /* subject: the send id of a message from a link; code: its status */
};

struct ipcrt_notice {
    uint64_t subject;
    uint32_t kind, code, flags;
    const char *text;
    struct origin *origin;
};

/* `python_fd` is readable when Python has work. The kernel marks `alive` when this thread dies. */
bool ipcrt_start(int python_fd, void *alive);
void ipcrt_stop(void);
/* Runs until there is a notice, `python_fd` is readable (which it returns) or time is up. */
bool ipcrt_scan(uint64_t deadline_ns);
/* Acts on all that has been published, by everyone or by one client. */
void ipcrt_drain(struct client *only);
bool ipcrt_next_notice(struct ipcrt_notice *notice);

/* app/connection.c and app/client.c */

struct ipcrt_account {
    uint64_t used, limit;
};

struct ipcrt_app_counters {
    uint64_t sent, received, unacked, waiting;
};

size_t ipcrt_lanes_size(void); /* any thread */
/* Borrows its arguments until ipcrt_client_close, and `account` for ever. NULL sets errno. */
struct client *ipcrt_client_open(uint64_t number, int lanes_fd, int bell_fd,
                                 struct ipcrt_account *account,
                                 struct ipcrt_app_counters *counters);
void ipcrt_client_name(struct client *client, const char *name);
/* Its routes and feeds must be closed, and its arenas retired. */
void ipcrt_client_close(struct client *client, bool orderly);
/* Tells the app that one more message is on its control socket. */
void ipcrt_client_announce(struct client *client);

void ipcrt_client_receipt(struct client *client, uint64_t serial, unsigned outcome);

/* queue/origin.c: an id prefix of 8 bytes, then NUL-terminated fields, which start with the
 * sender's full address and the type. */

struct origin *ipcrt_origin_intern(const void *bytes, size_t size);
void ipcrt_origin_release(struct origin *origin);
const char *ipcrt_origin_bytes(const struct origin *origin, size_t *size);

/* link/answer.c: an `id` is that of a message, in 32 hexadecimal digits. */

struct ipcrt_awaited_answer {
    struct origin *origin;
    char id[33];
};

/* Whether any app awaits an answer to a message that has arrived on another system. */
bool ipcrt_any_awaited_answers(void);
/* Lists those messages, going on from where the last call stopped. */
size_t ipcrt_awaited_answers_next(struct ipcrt_awaited_answer *found, size_t max);
void ipcrt_awaited_answer_came(const char *id);
/* The app is told once an answer has been reported missing twice, some time apart. */
void ipcrt_awaited_answer_missing(const char *id);
/* Whether a message from another system, the app that took it, or its reply is still here. */
bool ipcrt_owes_answer(const char *id);
void ipcrt_queue_follow_restored(struct queue *queue);

/* Queues. kinds.c makes one, app/manage.c changes it, queue/queue.c reads its counts, and
 * app/delivery.c watches it. */

/* The dropping strategies come last, and are told from the others by that. */
enum ipcrt_strategy { IPCRT_BLOCK, IPCRT_REJECT, IPCRT_DROP_OLDEST, IPCRT_DROP_NEWEST };

struct ipcrt_limit {
    uint64_t max;
    uint32_t strategy;
    char sender[404], type[204], victim_type[204]; /* empty if not given */
};

struct ipcrt_queue_settings {
    uint64_t ttl_ns, retry_delay_ns;
    uint32_t max_deliveries;
    bool keep_dropped, discard_expired;
    bool acks; /* a taken message stays until its ack, as it always does in a durable queue */
};

struct ipcrt_queue_counters {
    uint64_t depth, bytes, unacked, waiting, consumers;
    uint64_t arrived, taken, dropped, expired, dead_lettered;
    uint64_t kept, kept_bytes; /* dead letters that stay until they are removed */
};

struct ipcrt_waiter {
    const char *sender, *type;
    uint32_t limit;
};

/* Borrows `counters` until the queue is deleted. */
struct queue *ipcrt_queue_new(enum ipcrt_queue_kind kind, uint64_t number, const char *name,
                              struct ipcrt_queue_counters *counters);
/* Whether its kind can hold persistent messages. */
bool ipcrt_queue_is_durable(const struct queue *queue);
/* `limits` are in the order of enum ipcrt_limit_number. */
void ipcrt_queue_configure(struct queue *queue, const struct ipcrt_queue_settings *settings,
                           const struct ipcrt_limit *limits, size_t limit_count);
/* Its routes and feeds must be closed. What it holds is dead-lettered with `outcome`, if not 0. */
void ipcrt_queue_delete(struct queue *queue, unsigned outcome);
uint64_t ipcrt_queue_purge(struct queue *queue);
/* Before a subscriber's queue is deleted: discards the publications that newer ones would have
 * dropped, and counts them among the dead-letter queue's drops. */
void ipcrt_queue_drop_publications(struct queue *queue);
/* Whether the queue is so far past its size that it takes no more confirmations or
 * notifications. */
bool ipcrt_queue_overrun(const struct queue *queue);
/* Gives a replicated queue's ready messages back to their broker, and returns how many. */
uint64_t ipcrt_queue_recall(struct queue *queue);
void ipcrt_queue_watch(struct queue *queue);
void ipcrt_queue_watch_for_reader(struct queue *queue); /* a reader that waits in vain */
void ipcrt_queue_watch_for_room(struct queue *queue, uint64_t bytes);
uint64_t ipcrt_queue_bytes(const struct queue *queue);
uint64_t ipcrt_queue_stored(const struct queue *queue, unsigned min_priority);
uint64_t ipcrt_queue_arrivals(const struct queue *queue, unsigned min_priority);
size_t ipcrt_queue_waiters(const struct queue *queue, struct ipcrt_waiter *waiters, size_t max);
/* Queued messages that would not outlive the process, dead letters aside. */
uint64_t ipcrt_volatile_count(void);

/* queue/dead_letters.c */

/* Bounds the persistent letters that expired. There is no bound before the first call. */
void ipcrt_dead_letters_limit(uint64_t max, uint64_t max_bytes);
/* How many waiting letters would not outlive the process. */
uint64_t ipcrt_volatile_letter_count(void);

/* app/route.c */

struct ipcrt_target {
    struct queue *queue;
    struct origin *origin;
    char key_salt[16];
    bool persistent; /* by default */
};

/* Each send goes to all the targets. Arenas of the `audience` may be shown to their readers. */
struct route *ipcrt_route_open(struct client *client, unsigned slot,
                               const struct ipcrt_target *targets, size_t target_count,
                               uint64_t audience);
void ipcrt_route_close(struct route *route);
bool ipcrt_route_synchronous(const struct route *route);

/* app/feed.c */

struct feed *ipcrt_feed_open(struct client *client, unsigned slot, struct queue *queue);
void ipcrt_feed_close(struct feed *feed);

/* app/task.c */

/* Whether every task is finished or written off. If not, IPCRT_TASKS_DONE will say when. */
bool ipcrt_tasks_join(struct queue *queue);
/* False if there is no task to finish. `feed` is the finisher's, or NULL if it has none. */
bool ipcrt_task_finish(struct queue *queue, struct feed *feed);
void ipcrt_tasks_write_off(struct feed *feed);
/* Tells the app whether it can still judge by its own count that a task is unfinished. */
void ipcrt_tasks_inform(struct feed *feed);

/* queue/arena.c and queue/body.c; app/connection.c for a client's arenas */

struct ipcrt_arena_use {
    uint64_t messages, live_bytes;
};

struct arena *ipcrt_arena_open(struct client *client, unsigned slot, int fd, size_t size,
                               uint32_t number, uint64_t audience);
/* One that the dispatcher fills itself. The caller seals `fd` afterwards. */
struct arena *ipcrt_arena_open_own(int fd, size_t size, uint32_t number, uint64_t audience);
/* No more is sent through it; unless `shareable`, no more readers are shown it either. */
void ipcrt_arena_retire(struct arena *arena, bool shareable);
struct ipcrt_arena_use ipcrt_arena_use(const struct arena *arena);
/* Copies its stragglers out and frees it, unless another thread is reading one. */
bool ipcrt_arena_close(struct arena *arena);
/* Keeps the bytes in place, for any thread to read, until ipcrt_body_unpin. */
const char *ipcrt_body_pin(struct body *body);
void ipcrt_body_unpin(struct body *body);

/* Single messages. observe/inspect.c describes them, and app/manage.c retries and injects them. */

struct ipcrt_message {
    char offer[64]; /* a struct ipcrt_offer */
    struct origin *origin;
    struct body *body; /* NULL if it is only on disk */
    uint64_t serial, order, size, pack;
    uint32_t handle, priority, pack_slot;
    uint32_t arena; /* the number of one that the reader may be shown, or 0 */
    bool persistent, unchecked;
};

/* Lists waiting messages that come after `after`, in the order of delivery. -1: a bad selector. */
long ipcrt_browse(struct queue *queue, const void *selector, size_t selector_size,
                  const struct ipcrt_message *after, struct ipcrt_message *found, size_t max);
bool ipcrt_describe_offer(struct feed *feed, uint32_t handle, uint64_t serial,
                          struct ipcrt_message *message);
/* If the offer just described could now ride in the ring, recalls it with those behind it. */
bool ipcrt_feed_offer_anew(struct feed *feed, uint32_t handle);
/* Finds a dead letter that is waiting, or that `client` holds. */
bool ipcrt_describe_dead(struct client *client, uint32_t handle, uint64_t serial,
                         struct ipcrt_message *message);
/* Moves the dead letter just described, if the queue has room. */
bool ipcrt_retry(uint32_t handle, struct queue *queue, struct origin *origin);
void ipcrt_set_aside(uint32_t handle, uint64_t order);

enum ipcrt_durability {
    IPCRT_VOLATILE,
    IPCRT_DURABLE,     /* offered after the next commit; kept in memory if that fails */
    IPCRT_PROVISIONAL, /* it tells of what that commit holds, and so fails with it */
};

/* Adds a message of the runtime's own, which neither waits for room nor makes any. With an
 * `outcome`, a dead letter. */
void ipcrt_inject(struct queue *queue, struct origin *origin, uint64_t serial, const char *payload,
                  uint32_t body_size, uint16_t headers_size, uint8_t correlation_size,
                  unsigned durability, unsigned outcome);

/* For the runtime's own queues: describe the next message, if its body is here, and end it. */
bool ipcrt_peek(struct queue *queue, struct ipcrt_message *message);
void ipcrt_consume(uint32_t handle);

/* link/frame.c */

struct ipcrt_frame {
    struct body *body;
    const char *bytes;
    size_t size;
    uint64_t id_prefix; /* of the connection that brought it */
};

/* The frame is the head and then the tail. `arena` is the queue's, or NULL. */
void ipcrt_frame_send(struct queue *outbound, struct origin *origin, struct arena *arena,
                      const char *head, size_t head_size, const char *tail, size_t tail_size);
/* Releases the last frame and takes the next. If there is none, it watches the queue. */
bool ipcrt_frame_next(struct queue *inbound, struct ipcrt_frame *frame);
void ipcrt_frame_release(struct ipcrt_frame *frame);

/* observe/trace.c */

enum ipcrt_trace_step {
    IPCRT_TRACE_QUEUED,
    IPCRT_TRACE_DELIVERED,
    IPCRT_TRACE_ACKED,
    IPCRT_TRACE_RETURNED,
    IPCRT_TRACE_FORWARDED,
    IPCRT_TRACE_BLOCKED,
    IPCRT_TRACE_DROPPED,
    IPCRT_TRACE_DEAD,
    IPCRT_TRACE_REFUSED,
    IPCRT_TRACE_DENIED,
};

/* Followed by the origin, a note, the start of the body, the headers and the correlation id. */
struct ipcrt_traced {
    uint64_t time_ns, serial;
    uint32_t body_size, origin_size, note_size, excerpt_size, headers_size, correlation_size;
    uint16_t step, code, priority, persistent; /* code: an outcome, or of a refusal a status */
};

/* Traces senders and destinations that fit `addresses`, and `topics`. NULL if too many trace. */
struct tracer *ipcrt_tracer_open(const char *addresses, const char *topics, size_t body_bytes);
void ipcrt_tracer_close(struct tracer *tracer);
/* The events since the last call, valid until the core next runs; then how many did not fit. */
const char *ipcrt_tracer_collect(struct tracer *tracer, size_t *size, uint64_t *missed);
void ipcrt_trace_refusal(struct origin *origin, unsigned step, const char *why);

/* link/spool.c: a message's number on a link is its order. */

struct ipcrt_packed {
    uint64_t epoch, first, last, large;
    size_t size;
    uint32_t count, origin_count;
    uint32_t last_handle; /* keep it for the next call, to save a search */
    bool urgent, more;
    struct origin *origins[IPCRT_BATCH_ORIGINS];
};

struct ipcrt_refused {
    uint64_t first, last;
    uint32_t outcome;
};

struct spool *ipcrt_spool_next_dirty(unsigned *priority);
/* Returns its sender, address and queue, each NUL-terminated. */
const char *ipcrt_spool_retain(struct spool *spool, size_t *key_size);
void ipcrt_spool_release(struct spool *spool);
bool ipcrt_spool_is_empty(const struct spool *spool, unsigned priority);
bool ipcrt_spool_pack(struct spool *spool, unsigned priority, uint64_t after, uint64_t epoch,
                      char *records, size_t budget, struct ipcrt_packed *packed);
bool ipcrt_spool_describe(struct spool *spool, unsigned priority, uint64_t number,
                          struct ipcrt_message *message);
/* `refused` is in order. Returns whether any was persistent. */
bool ipcrt_spool_ack(struct spool *spool, unsigned priority, uint64_t epoch, uint64_t through,
                     const struct ipcrt_refused *refused, size_t refused_count);
bool ipcrt_spool_bounce(struct spool *spool, unsigned priority, uint64_t first, uint64_t last,
                        const char *const *forbidden, size_t forbidden_count);
/* Dead-letters those that have waited this long and are not in doubt. */
void ipcrt_queue_give_up(struct queue *queue, unsigned outcome, uint64_t age_ns);
/* At start-up: those numbered up to `through` may have been transmitted. */
void ipcrt_queue_doubt(struct queue *queue, uint64_t through);
uint64_t ipcrt_last_number(void);

/* link/intake.c */

enum ipcrt_intake_result {
    IPCRT_INTAKE_DONE,
    IPCRT_INTAKE_MORE,
    IPCRT_INTAKE_WAITING,
    IPCRT_INTAKE_PAUSED,
    IPCRT_INTAKE_MALFORMED
};

struct ipcrt_intake {
    const char *records;
    size_t size;
    uint64_t last, large, received_ns, send_id;
    struct body *body; /* of a large message, once it is whole */
    struct queue *queue;
    struct arena *arena; /* the queue's, or NULL */
    struct origin *origins[IPCRT_BATCH_ORIGINS];
    uint8_t outcomes[IPCRT_BATCH_ORIGINS]; /* not 0 for an origin that is refused */
    uint32_t origin_count, priority;
    bool persistent, saving;
    bool for_broker; /* the queue hands its messages on, and never hears who consumes them */
    /* kept between calls; `at` starts at 0 */
    size_t at;
    uint64_t through;
    bool needs_disk;
    /* results */
    bool durable;
    uint64_t waiting; /* the number of the message that waits for room */
    uint32_t refused_count;
    struct ipcrt_refused refused[16];
};

enum ipcrt_intake_result ipcrt_intake(struct ipcrt_intake *intake);
void ipcrt_intake_cancel_wait(uint64_t send_id);
struct body *ipcrt_body_new(struct arena *arena, size_t size, char **bytes); /* pinned */

/* store/ */

enum ipcrt_write_kind {
    IPCRT_PUT_PIECE,
    IPCRT_PUT_MANIFEST,
    IPCRT_PUT_KEYS,
    IPCRT_DROP_PIECES,    /* all of the pack that `row` belongs to */
    IPCRT_DROP_MANIFESTS, /* likewise */
    IPCRT_DROP_KEYS,      /* those up to `row` */
    IPCRT_COMPACT,        /* the pieces of a pack into `row`; `data` marks the slots to keep */
    IPCRT_PUT_NOTE,       /* whatever Python promised under the number `row` */
};

enum ipcrt_store_bound { IPCRT_PIECE_BITS = 12, IPCRT_PACK_SLOTS = 256 };

struct ipcrt_write {
    uint32_t kind;
    uint64_t row;
    const char *data; /* valid until the next call */
    size_t size;
};

/* The store's thread: wait for a batch (false once stopped), read its writes, give the status. */
bool ipcrt_batch_await(void);
bool ipcrt_batch_next(struct ipcrt_write *write);
bool ipcrt_batch_adds_messages(void);
void ipcrt_batch_rewind(void);
void ipcrt_batch_finish(unsigned status);

/* Any thread. The first appends a slot's frames from `piece` to `payload`, which has room for
 * `size` bytes, and returns whether they were sound. The second returns the piece's new size. */
bool ipcrt_piece_read(const char *piece, size_t piece_size, uint64_t pack, unsigned slot,
                      char *payload, size_t size, size_t *filled);
size_t ipcrt_piece_compact(char *piece, size_t piece_size, uint64_t pack, const char *keep);

/* Any thread, even with no core started: whether a row of manifests or keys has its checksum. */
bool ipcrt_row_is_sound(uint64_t row, const char *data, size_t size);

void ipcrt_journal_note(uint64_t note);
void ipcrt_journal_accept(bool accept); /* persistent messages; a failed commit turns it off */
bool ipcrt_journal_idle(void);
void ipcrt_journal_stop(void);
void ipcrt_pack_loaded(uint64_t pack, const char *pieces, size_t size);

/* At start-up, in the order of their rows. False means damage. */
bool ipcrt_restore_manifest(uint64_t row, const char *data, size_t size);
bool ipcrt_restore_keys(uint64_t row, const char *data, size_t size);
void ipcrt_restore_finish(void);

#endif
