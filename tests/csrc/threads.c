/* The real dispatcher, a store, senders and readers, each on its own thread, for ThreadSanitizer.
 * It takes two mappings of a file for different memory, so the apps use the dispatcher's. Nobody
 * sleeps with a timeout: a lost wake-up hangs until the alarm. */
#include <pthread.h>
#include <unistd.h>

#include "rig.h"

enum { SENDERS = 2, MAX_READERS = 2, MESSAGES = 12000, WORDS = 40 };

void AnnotateIgnoreReadsBegin(const char *file, int line);
void AnnotateIgnoreReadsEnd(const char *file, int line);

struct worker {
    struct app app;
    struct ipcrt_lanes *own_mapping;
    struct route *route;
    struct feed *feed;
    pthread_t thread;
    uint64_t credited, asked;
};

static struct {
    struct worker workers[SENDERS + MAX_READERS];
    unsigned readers;
    bool standing;
    _Atomic uint32_t running, taken, times_taken[SENDERS * MESSAGES];
} run;

static void await_change(struct ipcrt_connection *connection, uint32_t seen) {
    uint64_t now_ns = monotonic_ns();
    if (seen % 2 ||
        !ipcrt_connection_spin(connection, &connection->spin, seen, &now_ns, now_ns + MIN_SPIN_NS))
        ipcrt_connection_sleep(connection, seen, NEVER);
}

static unsigned await_status(struct ipcrt_connection *connection, uint64_t serial) {
    for (;;) {
        uint32_t seen = ipcrt_connection_signal(connection);
        for (struct ipcrt_event event; ipcrt_connection_next_event(connection, &event);)
            if (event.serial == serial && event.code != IPCRT_PLACED)
                return event.code;
        await_change(connection, seen);
    }
}

static unsigned send_once(struct worker *worker, struct ipcrt_credit *credit, uint32_t id) {
    struct ipcrt_connection *connection = &worker->app.connection;
    uint32_t payload[WORDS];
    for (unsigned i = 0; i < WORDS; i++)
        payload[i] = id;
    bool credited = ipcrt_credit_claim(connection, credit, sizeof payload);
    bool persistent = run.standing && id % 16 == 0;
    struct ipcrt_send send = {
        .record = {.flags = (credited ? IPCRT_CREDITED : 0) | (persistent ? IPCRT_PERSISTENT : 0),
                   .argument = (uint32_t)credit->epoch << 16},
        .shape.body = sizeof payload};
    uint64_t serial = app_send(&worker->app, send, NULL, payload);
    CHECK(serial != NEVER);
    if (credited)
        ipcrt_credit_spend(credit, sizeof payload);
    ipcrt_connection_publish(connection);
    bool held = credited && ipcrt_credit_held(connection, credit);
    (*(held ? &worker->credited : &worker->asked))++;
    return held && !persistent ? IPCRT_DONE : await_status(connection, serial);
}

static void *sender(void *argument) {
    struct worker *worker = argument;
    struct ipcrt_credit credit = {0};
    uint32_t first = (uint32_t)(worker - run.workers) * MESSAGES;
    for (uint32_t id = first; id < first + MESSAGES;) {
        unsigned status = send_once(worker, &credit, id);
        CHECK(status == IPCRT_DONE || status == IPCRT_AGAIN);
        id += status == IPCRT_DONE;
    }
    run.running--;
    return NULL;
}

struct delivery {
    struct ipcrt_record record;
    uint32_t payload[WORDS];
};

/* After a recall the dispatcher may overwrite what is being copied, and the take then fails. A
 * single reader meets no recall, so its copies are checked for races too. */
static bool copy_offer(struct ipcrt_reader *reader, struct delivery *delivery) {
    if (run.readers > 1)
        AnnotateIgnoreReadsBegin(__FILE__, __LINE__);
    const uint8_t *bytes;
    size_t size;
    do
        reader->position += size = ipcrt_reader_peek(reader, &delivery->record, &bytes);
    while (size && delivery->record.kind != IPCRT_OFFER);
    bool whole = size == IPCRT_SHORT_OFFER + sizeof delivery->payload;
    if (whole)
        memcpy(delivery->payload, bytes + IPCRT_SHORT_OFFER, sizeof delivery->payload);
    if (run.readers > 1)
        AnnotateIgnoreReadsEnd(__FILE__, __LINE__);
    return whole;
}

static void take(struct app *app, struct ipcrt_reader *reader, struct delivery *delivery) {
    for (uint64_t asked_at = NEVER;;) {
        uint32_t seen = ipcrt_connection_signal(&app->connection);
        uint64_t mark = ipcrt_reader_mark(reader);
        if (ipcrt_reader_begin(reader)) {
            if (copy_offer(reader, delivery) &&
                ipcrt_reader_take(&app->connection, reader, reader->position))
                break;
            continue;
        }
        if (mark != asked_at) {
            asked_at = mark;
            STORE(reader->state->demand, 1);
            CHECK(app_note(app, IPCRT_WANT, 0, 0) != NEVER);
            ipcrt_connection_publish(&app->connection);
        }
        await_change(&app->connection, seen);
    }
    STORE(reader->state->demand, 0);
}

static void *reader(void *argument) {
    struct app *app = &((struct worker *)argument)->app;
    struct ipcrt_reader reader;
    ipcrt_reader_init(&reader, &app->connection, 0);
    uint32_t min_id[SENDERS] = {0};
    while (atomic_fetch_add_explicit(&run.taken, 1, memory_order_relaxed) < SENDERS * MESSAGES) {
        struct delivery delivery;
        take(app, &reader, &delivery);
        uint32_t id = delivery.payload[0];
        CHECK(id < SENDERS * MESSAGES && delivery.payload[WORDS - 1] == id);
        CHECK(!atomic_fetch_add_explicit(&run.times_taken[id], 1, memory_order_relaxed));
        CHECK(run.readers > 1 || id >= min_id[id / MESSAGES]);
        min_id[id / MESSAGES] = id + 1;
        if (run.standing) {
            CHECK(app_note(app, IPCRT_ACK, 0, delivery.record.argument) != NEVER);
            ipcrt_connection_publish(&app->connection);
        }
    }
    run.running--;
    return NULL;
}

static void *store(void *unused) {
    while (ipcrt_batch_await()) {
        for (struct ipcrt_write write; ipcrt_batch_next(&write);)
            CHECK(write.kind != IPCRT_PUT_MANIFEST ||
                  ipcrt_row_is_sound(write.row, write.data, write.size));
        ipcrt_batch_finish(IPCRT_DONE);
    }
    return unused;
}

static void worker_start(unsigned index, struct queue *queue, struct ipcrt_account *account) {
    struct worker *worker = &run.workers[index];
    struct app *app = &worker->app;
    app_open(app, index, account);
    worker->own_mapping = app->connection.lanes;
    ipcrt_connection_init(&app->connection, app->client->lanes, app->connection.alive,
                          app->connection.bell);
    if (index < SENDERS)
        worker->route = app_route(app, 0, "ann", "", &queue, 1);
    else
        worker->feed = ipcrt_feed_open(app->client, 0, queue);
    CHECK(!pthread_create(&worker->thread, NULL, index < SENDERS ? sender : reader, worker));
}

static void worker_end(struct worker *worker) {
    pthread_join(worker->thread, NULL);
    ipcrt_drain(worker->app.client);
    if (worker->route)
        ipcrt_route_close(worker->route);
    else
        ipcrt_feed_close(worker->feed);
    ipcrt_client_close(worker->app.client, true);
    worker->app.connection.lanes = worker->own_mapping;
    app_free(&worker->app);
}

static void scan_briefly(void) {
    ipcrt_scan(monotonic_ns() + 20 * MILLISECONDS);
    CHECK(!ipcrt_next_notice(&(struct ipcrt_notice){0}));
}

static void stream(unsigned readers, uint64_t size, bool standing) {
    snprintf(rig_context, sizeof rig_context, "%u reading, size %lu, %s", readers, size,
             standing ? "standing" : "own");
    memset(&run, 0, sizeof run);
    run.readers = readers;
    run.standing = standing;
    run.running = SENDERS + readers;
    struct ipcrt_account account = {.limit = UINT32_MAX};
    struct ipcrt_queue_counters dead_counters, counters;
    rig_start();
    rig_queue("dead", &dead_counters, IPCRT_DEAD_QUEUE, UNLIMITED, UNLIMITED);
    struct queue *queue = rig_queue(
        "jobs", &counters, standing ? IPCRT_STANDING_QUEUE : IPCRT_OWN_QUEUE, size, UNLIMITED);
    pthread_t store_thread;
    CHECK(!pthread_create(&store_thread, NULL, store, NULL));
    for (unsigned i = 0; i < SENDERS + readers; i++)
        worker_start(i, queue, &account);
    while (run.running)
        scan_briefly();
    for (unsigned i = 0; i < SENDERS + readers; i++)
        worker_end(&run.workers[i]);
    while (!ipcrt_journal_idle())
        scan_briefly();
    ipcrt_journal_stop();
    pthread_join(store_thread, NULL);
    CHECK(counters.taken == SENDERS * MESSAGES && !queue->contents.count && !account.used);
    CHECK(!size || run.workers[0].credited);
    ipcrt_queue_delete(queue, IPCRT_DELETED);
    ipcrt_queue_delete(all_queues.dead, IPCRT_DELETED);
    rig_stop();
    printf("threads: %s: passed\n", rig_context);
}

int main(void) {
    setlinebuf(stdout);
    alarm(120);
    stream(1, 1000, false);
    stream(1, 0, false);
    stream(2, 3, false);
    stream(2, 100, true);
}
