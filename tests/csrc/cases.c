/* Situations that the random driver does not reach or cannot judge, with one app and one queue. */
#include "shared/identity.h"
#include "world.h"

static struct {
    struct ipcrt_queue_counters dead_counters, counters;
    struct ipcrt_account account;
    struct queue *queue;
    struct app app;
    struct route *routes[3];
} scene;

static void scene_open(void) {
    static const char *const types[] = {"a", "b", "c"};
    rig_start();
    rig_queue("dead", &scene.dead_counters, IPCRT_DEAD_QUEUE, UNLIMITED, UNLIMITED);
    scene.queue = rig_queue("jobs", &scene.counters, IPCRT_STANDING_QUEUE, UNLIMITED, UNLIMITED);
    scene.account.limit = UINT32_MAX;
    app_open(&scene.app, 1, &scene.account);
    for (unsigned i = 0; i < COUNT_OF(types); i++)
        scene.routes[i] = app_route(&scene.app, i, "ann", types[i], &scene.queue, 1);
}

/* Returns the store as it was before. */
static struct disk scene_close(void) {
    operator_quiesce();
    struct disk kept = disk_copy();
    for (unsigned i = 0; i < COUNT_OF(scene.routes); i++)
        ipcrt_route_close(scene.routes[i]);
    ipcrt_client_close(scene.app.client, true);
    app_free(&scene.app);
    if (scene.queue)
        ipcrt_queue_delete(scene.queue, IPCRT_DELETED);
    ipcrt_queue_delete(all_queues.dead, IPCRT_DELETED);
    operator_quiesce();
    CHECK(!scene.account.used && !disk.rows.count);
    rig_stop();
    disk_wipe();
    return kept;
}

static void scene_end(void) {
    disk = scene_close();
    disk_wipe();
}

static void scene_restart(void) {
    disk = scene_close();
    scene_open();
}

static void set_limits(const struct ipcrt_limit *limits, size_t count) {
    ipcrt_queue_configure(scene.queue, &scene.queue->settings, limits, count);
}

static uint64_t send_on(unsigned route, uint8_t flags, uint32_t size) {
    static const char payload[IPCRT_MAX_INLINE] = "the payload";
    struct ipcrt_send send = {.record = {.flags = flags, .argument = route}, .shape.body = size};
    uint64_t serial = app_send(&scene.app, send, NULL, payload);
    ipcrt_connection_publish(&scene.app.connection);
    ipcrt_drain(NULL);
    return serial;
}

static bool is_waiting(uint64_t serial) { return pending_find(scene.app.client, serial); }
static struct entry *oldest(struct queue *queue) {
    return pool_first_ready(&queue->pool, ALL_PRIORITIES);
}

static void a_place_freed_by_a_waiter_goes_to_the_longest_waiter(void) {
    scene_open();
    struct ipcrt_limit limits[] = {{.max = 100}, {.max = UNLIMITED}, {.max = 1, .type = "b"}};
    set_limits(limits, COUNT_OF(limits));
    send_on(1, 0, 90);
    uint64_t first = send_on(0, 0, 60), freeing = send_on(1, 0, 1), last = send_on(2, 0, 60);
    CHECK(is_waiting(first) && is_waiting(freeing) && is_waiting(last));
    limits[2].strategy = IPCRT_DROP_OLDEST;
    set_limits(limits, COUNT_OF(limits));
    ipcrt_drain(NULL);
    CHECK(!is_waiting(first) && !is_waiting(freeing) && is_waiting(last));
    scene_end();
}

static void credit_returns_when_a_waiter_for_bytes_gives_up(void) {
    scene_open();
    set_limits((struct ipcrt_limit[]){{.max = 1000}, {.max = UNLIMITED}}, 2);
    send_on(0, 0, 10);
    uint64_t serial = send_on(0, 0, 2000);
    ipcrt_connection_note(&scene.app.connection, IPCRT_CANCEL, 0, 0, &serial, sizeof serial);
    send_on(0, 0, 10);
    send_on(0, 0, 10);
    CHECK(ipcrt_credit_claim(&scene.app.connection, &(struct ipcrt_credit){0}, 10));
    scene_end();
}

static void a_transaction_that_lacks_bytes_elsewhere_leaves_credit_alone(void) {
    scene_open();
    struct ipcrt_queue_counters counters;
    struct queue *tight = rig_queue("tight", &counters, IPCRT_STANDING_QUEUE, UNLIMITED, 100);
    struct route *route = app_route(&scene.app, 3, "ann", "a", &tight, 1);
    send_on(3, 0, 90);
    send_on(0, IPCRT_STAGED, 10);
    send_on(3, IPCRT_STAGED, 90);
    uint64_t commit = app_note(&scene.app, IPCRT_COMMIT, 0, 0);
    send_on(1, 0, 10);
    CHECK(is_waiting(commit) && tight->waiters.starved && !scene.queue->waiters.starved);
    ipcrt_route_close(route);
    ipcrt_queue_delete(tight, IPCRT_DELETED);
    scene_end();
}

static void free_places(unsigned count) {
    while (count--)
        entry_consume(oldest(scene.queue));
    ipcrt_scan(0);
}

enum waker { NOTHING, TIME, ROOM, INSPECTION, LAST_CALL, READER, WAKERS };

static void a_deep_pool_keeps_a_waiter_only_while_nobody_can_tell(enum waker waker) {
    scene_open();
    unsigned depth = (20 << 20) / IPCRT_MAX_INLINE;
    set_limits((struct ipcrt_limit[]){{.max = depth * IPCRT_MAX_INLINE}, {.max = UNLIMITED}}, 2);
    for (unsigned i = 0; i < depth + 2; i++)
        send_on(0, 0, IPCRT_MAX_INLINE);
    free_places(2);
    uint64_t waiter = send_on(1, 0, IPCRT_MAX_INLINE);
    free_places(1);

    struct feed *feed = ipcrt_feed_open(scene.app.client, 0, scene.queue);
    fake_now_ns += (waker == TIME ? 4 : 1) * MILLISECONDS; /* a scan then listens for bells */
    if (waker == ROOM)
        free_places(depth / 4);
    if (waker == INSPECTION)
        ipcrt_drain(NULL);
    if (waker == READER) {
        struct ipcrt_selector unmatched = {.flags = IPCRT_BY_ID};
        ipcrt_connection_note(&scene.app.connection, IPCRT_SELECT, 0, 0, &unmatched,
                              sizeof unmatched);
        STORE(feed->state->demand, 1);
    }
    if (waker >= LAST_CALL)
        app_note(&scene.app, IPCRT_WANT, waker == LAST_CALL ? IPCRT_LAST_CALL : 0, 0);
    ipcrt_connection_publish(&scene.app.connection);
    ipcrt_scan(0);
    CHECK(is_waiting(waiter) == (waker == NOTHING));
    ipcrt_feed_close(feed);
    scene_end();
}

static void a_limit_of_zero_gives_no_credit(void) {
    for (unsigned strategy = IPCRT_BLOCK; strategy <= IPCRT_DROP_NEWEST; strategy++) {
        scene_open();
        set_limits((struct ipcrt_limit[]){{.max = UNLIMITED}, {.strategy = strategy}}, 2);
        ipcrt_drain(NULL);
        CHECK(!ipcrt_credit_claim(&scene.app.connection, &(struct ipcrt_credit){0}, 1));
        scene_end();
    }
}

static void a_retried_letter_is_at_risk_for_its_sender(void) {
    scene_open();
    send_on(0, 0, 10);
    struct entry *entry = oldest(scene.queue);
    entry_expire(entry);
    CHECK(!scene.app.client->party.at_risk);
    struct origin *origin = rig_origin(scene.app.number, "ann", "redirected");
    CHECK(ipcrt_retry(entry->self, scene.queue, origin));
    ipcrt_origin_release(origin);
    ipcrt_route_close(app_route(&scene.app, 3, "ann", "redirected", &scene.queue, 1));
    CHECK(scene.app.client->party.at_risk == 1);
    CHECK(ipcrt_queue_purge(scene.queue) == 1 && !scene.app.client->party.at_risk);
    scene_end();
}

static struct row *first_row(uint32_t kind) {
    struct row *row = disk.rows.at;
    while (row->kind != kind)
        row++;
    return row;
}

static void a_manifest_comes_back_whole_or_is_refused(void) {
    scene_open();
    uint64_t serial = send_on(1, IPCRT_PERSISTENT, 11);
    scene_restart();
    struct row *row = first_row(IPCRT_PUT_MANIFEST);
    CHECK(!ipcrt_restore_manifest(row->number + 1, row->data, row->size));
    for (size_t at = 0; at < row->size; at++) {
        CHECK(!ipcrt_restore_manifest(row->number, row->data, at));
        row->data[at] ^= 1;
        CHECK(!ipcrt_restore_manifest(row->number, row->data, row->size));
        row->data[at] ^= 1;
    }
    disk_restore();
    struct entry *entry = oldest(scene.queue);
    CHECK(entry->serial == serial && !entry->body && !strcmp(entry->flow->origin->type, "b"));
    pack_load(entry);
    operator_quiesce();
    CHECK(entry->body->size == 11 && !memcmp(entry->body->data, "the payload", 11));
    scene_end();
}

static void a_damaged_payload_is_set_aside_alone(void) {
    scene_open();
    uint64_t damaged = send_on(0, IPCRT_PERSISTENT, 100), sound = send_on(0, IPCRT_PERSISTENT, 100);
    scene_restart();
    first_row(IPCRT_PUT_PIECE)->data[50] ^= 1;
    disk_restore();
    pack_load(oldest(scene.queue));
    struct ipcrt_notice notice;
    CHECK(ipcrt_next_notice(&notice) && notice.kind == IPCRT_LOAD);
    disk_load(notice.subject);
    CHECK(ipcrt_next_notice(&notice) && notice.kind == IPCRT_DAMAGED && notice.subject == damaged);
    ipcrt_origin_release(notice.origin);
    CHECK(oldest(scene.queue)->serial == sound &&
          oldest(all_queues.dead)->outcome == IPCRT_CORRUPT);
    scene_end();
}

static void a_message_whose_queue_went_while_stopped_is_answered_for(void) {
    scene_open();
    send_on(0, IPCRT_PERSISTENT | IPCRT_CONFIRM_CONSUMED | IPCRT_CONFIRM_BY_MESSAGE, 10);
    scene_restart();
    ipcrt_queue_delete(scene.queue, IPCRT_DELETED);
    scene.queue = NULL;
    disk_restore();
    struct ipcrt_notice notice;
    CHECK(ipcrt_next_notice(&notice) && notice.kind == IPCRT_ANSWER);
    CHECK(notice.code == IPCRT_DELETED && !(oldest(all_queues.dead)->flags & CONFIRMS));
    ipcrt_origin_release(notice.origin);
    scene_end();
}

static void a_failed_commit_leaves_no_timer_running(void) {
    scene_open();
    send_on(0, IPCRT_PERSISTENT, 10);
    ipcrt_scan(0);
    disk_commit(IPCRT_NOT_STORED);
    operator_quiesce();
    CHECK(!scene.queue->contents.count && journal_next_ns() == NEVER);
    scene_end();
}

static void a_send_is_refused_while_no_pack_can_be_named(void) {
    scene_open();
    size_t all_but_one = ((size_t)1 << PACK_BITS) - 1;
    memset(EXTEND(pack_places, all_but_one), 0, all_but_one * sizeof *pack_places.at);
    uint64_t stored = send_on(0, IPCRT_PERSISTENT, 10);
    operator_quiesce();
    CHECK(oldest(scene.queue)->pack == all_but_one && !packs_left());

    uint64_t refused = send_on(0, IPCRT_PERSISTENT, 10);
    operator_quiesce();
    CHECK(scene.queue->contents.count == 1 && oldest(scene.queue)->serial == stored);
    struct ipcrt_event last = scene.app.client->lanes->events[scene.app.client->event_head - 1];
    CHECK(last.serial == refused && last.code == IPCRT_NOT_STORED);

    entry_consume(oldest(scene.queue));
    operator_quiesce();
    ipcrt_journal_accept(true);
    send_on(0, IPCRT_PERSISTENT, 10);
    operator_quiesce();
    CHECK(oldest(scene.queue)->pack == all_but_one);
    scene_end();
}

static void a_failed_commit_takes_only_provisional_answers_with_it(bool standing) {
    scene_open();
    scene.queue->kind.durable = standing;
    struct origin *origin = rig_origin(0, "ipcrt", "");
    for (uint64_t serial = 0; serial < 4; serial++) {
        ipcrt_inject(scene.queue, origin, serial, "", 0, 0, 0,
                     serial % 2 ? IPCRT_DURABLE : IPCRT_PROVISIONAL, 0);
        if (serial == 1) { /* two are being written, and two are gathering */
            ipcrt_journal_note(1);
            ipcrt_scan(0);
        }
    }
    ipcrt_origin_release(origin);
    CHECK(oldest(scene.queue)->flags & STORING);
    disk_commit(IPCRT_NOT_STORED);
    operator_quiesce();
    unsigned serials = 0;
    EACH_ENTRY(entry, &scene.queue->pool) {
        CHECK(entry->flags == (AT_RISK | BY_DEFAULT));
        serials |= 1u << entry->serial;
    }
    CHECK(serials == (1u << 1 | 1u << 3));
    scene_end();
}

static uint64_t disk_bytes(void) {
    uint64_t bytes = 0;
    for (size_t i = 0; i < disk.rows.count; i++)
        bytes += disk.rows.at[i].size;
    return bytes;
}

static void a_backlog_leaves_memory_and_its_stragglers_are_compacted(void) {
    enum { COUNT = 80, SIZE = 1 << 20, SMALL = 100000 };
    static char payload[SIZE];
    scene_open();
    struct origin *origin = rig_origin(0, "ipcrt", "");
    for (uint64_t serial = 0; serial < COUNT * 10; serial++) {
        memset(payload, (int)serial, SMALL);
        ipcrt_inject(scene.queue, origin, serial, payload, SMALL, 0, 0, IPCRT_DURABLE, 0);
    }
    memset(payload, 0, SMALL);
    ipcrt_inject(scene.queue, origin, 1024 * 5, payload, SIZE, 0, 0, IPCRT_DURABLE, 0);
    ipcrt_origin_release(origin);
    operator_quiesce();
    CHECK(!oldest(scene.queue)->body && disk_bytes() > COUNT * 10 * SMALL);
    for (struct entry *entry = oldest(scene.queue), *next; entry; entry = next) {
        next = entry_or_null(entry->links[BY_POOL].next);
        if (entry->serial % 5)
            entry_consume(entry);
    }
    uint64_t before = disk_bytes();
    operator_quiesce();
    CHECK(disk_bytes() < before - COUNT * SMALL / 2);
    scene_restart();
    disk_restore();
    CHECK(scene.queue->contents.count == COUNT * 2 + 1);
    struct ipcrt_message message = {.priority = IPCRT_PRIORITIES - 1};
    struct ipcrt_selector all = {0};
    while (ipcrt_browse(scene.queue, &all, sizeof all, &message, &message, 1))
        CHECK(disk_read(&message, payload) && payload[message.size - 1] == (char)message.serial);
    scene_end();
}

static void inject_letters(unsigned count) {
    struct origin *origin = rig_origin(0, "ipcrt", "");
    while (count--)
        ipcrt_inject(all_queues.dead, origin, count, "", 0, 0, 0, IPCRT_VOLATILE, IPCRT_NO_ROUTE);
    ipcrt_origin_release(origin);
}

static void only_letters_that_are_there_count_towards_their_bound(void) {
    enum { BOUND = 100000 };
    scene_open();
    inject_letters(1);
    struct entry *first = oldest(all_queues.dead);
    for (unsigned i = 0; i < 3 * BOUND; i++) {
        inject_letters(1);
        ipcrt_drain(NULL);
        entry_consume(entry_at(first->links[BY_POOL].prev));
    }
    CHECK(all_queues.dead->contents.count == 1 && !scene.dead_counters.dropped);
    inject_letters(BOUND + 4);
    ipcrt_drain(NULL);
    CHECK(all_queues.dead->contents.count == BOUND && scene.dead_counters.dropped == 5);
    scene_end();
}

/* `fields` are those of an origin, with '|' for each NUL. */
static void reopen_route(unsigned slot, const char *fields) {
    char bytes[64] = {1};
    size_t size = (size_t)(stpcpy(bytes + sizeof(uint64_t), fields) - bytes);
    for (char *bar; (bar = memchr(bytes, '|', size));)
        *bar = 0;
    struct ipcrt_target target = {scene.queue, ipcrt_origin_intern(bytes, size), {0}, false};
    ipcrt_route_close(scene.routes[slot]);
    scene.routes[slot] = ipcrt_route_open(scene.app.client, slot, &target, 1, AUDIENCE);
    ipcrt_origin_release(target.origin);
}

static void reply_on(unsigned route, uint64_t serial) {
    char digits[IPCRT_ID_DIGITS];
    ipcrt_id_format((struct ipcrt_id){1, serial}, digits);
    struct ipcrt_send send = {.record.argument = route, .shape.correlation = sizeof digits};
    app_send(&scene.app, send, NULL, digits);
    ipcrt_connection_publish(&scene.app.connection);
    ipcrt_drain(NULL);
}

static void a_request_stays_open_until_it_is_answered_or_given_back(void) {
    scene_open();
    struct client *taker = scene.app.client;
    reopen_route(0, "ann||jobs||||||ipcrt.reply.1|");
    reopen_route(1, "ann||ipcrt.reply.1|");
    uint64_t answered = send_on(0, IPCRT_CONFIRM_CONSUMED, 1);
    send_on(0, IPCRT_CONFIRM_CONSUMED, 1);
    struct entry *request = oldest(scene.queue);
    feed_hand_over(request, taker);
    CHECK(taker->open_request_count == 1);
    entry_return(request, true, 0);
    CHECK(taker->open_request_count == 0);
    for (int i = 0; i < 2; i++) {
        feed_hand_over(request = oldest(scene.queue), taker);
        entry_consume(request);
    }
    reply_on(2, answered); /* to an ordinary queue */
    reply_on(1, answered + 1);
    CHECK(taker->open_request_count == 2);
    reply_on(1, answered);
    reply_on(1, answered);
    CHECK(taker->open_request_count == 1);
    scene_end(); /* which ends the other, or it would leak */
}

static struct feed *waiting_reader(void) {
    struct feed *feed = ipcrt_feed_open(scene.app.client, 0, scene.queue);
    STORE(feed->state->demand, 1);
    app_note(&scene.app, IPCRT_WANT, 0, 0);
    ipcrt_connection_publish(&scene.app.connection);
    ipcrt_drain(NULL);
    return feed;
}

/* As send_on, but nobody inspects the queue. */
static uint64_t send_unobserved(uint8_t flags) {
    uint64_t serial = app_send(&scene.app, (struct ipcrt_send){.record.flags = flags}, NULL, "");
    ipcrt_connection_publish(&scene.app.connection);
    ipcrt_drain(scene.app.client);
    return serial;
}

static void a_victim_stays_on_offer_to_a_waiting_reader_for_a_moment(uint8_t flags, bool taken) {
    scene_open();
    struct ipcrt_limit limits[] = {{.max = UNLIMITED}, {.max = 1, .strategy = IPCRT_DROP_OLDEST}};
    set_limits(limits, COUNT_OF(limits));
    struct feed *feed = waiting_reader();
    uint64_t first = send_unobserved(flags);
    ipcrt_scan(0); /* starts its commit, if it is persistent */
    send_unobserved(flags);
    uint64_t last = send_unobserved(flags);
    disk_commit(IPCRT_DONE);
    ipcrt_scan(0);
    CHECK(feed->count == 1 && feed_offered(feed, 0)->serial == first);
    CHECK(scene.counters.depth == 1 && scene.counters.dropped == 1);
    if (taken)
        STORE(feed->state->cursor, LOAD(feed->state->head));
    fake_now_ns += GRACE_NS;
    ipcrt_scan(0);
    STORE(feed->state->demand, 0);
    operator_quiesce();
    ipcrt_feed_close(feed);
    CHECK(scene.counters.depth == 1 && oldest(scene.queue)->serial == last);
    CHECK(scene.counters.unacked == taken && scene.counters.dropped == 2u - taken);
    scene_end();
}

static void only_expired_letters_are_bounded_and_held_ones_do_not_count(void) {
    scene_open();
    ipcrt_dead_letters_limit(2, UNLIMITED);
    uint64_t serials[5];
    for (unsigned i = 0; i < COUNT_OF(serials); i++) {
        serials[i] = send_on(0, IPCRT_PERSISTENT, 1);
        operator_quiesce();
        entry_dead_letter(oldest(scene.queue), i == 1 ? IPCRT_DENIED : IPCRT_EXPIRED);
        if (!i)
            feed_hand_over(oldest(all_queues.dead), scene.app.client);
    }
    ipcrt_drain(NULL);
    CHECK(all_queues.dead->contents.count == 4 && scene.dead_counters.dropped == 1);
    CHECK(scene.dead_counters.kept == 1 && oldest(all_queues.dead)->serial == serials[1]);
    entry_return(entry_at(scene.app.client->party.held), false, 0);
    ipcrt_drain(NULL);
    CHECK(all_queues.dead->contents.count == 3 && oldest(all_queues.dead)->serial == serials[1]);
    scene_end();
}

void run_cases(void) {
    strcpy(rig_context, "cases");
    a_place_freed_by_a_waiter_goes_to_the_longest_waiter();
    credit_returns_when_a_waiter_for_bytes_gives_up();
    a_transaction_that_lacks_bytes_elsewhere_leaves_credit_alone();
    for (enum waker waker = 0; waker < WAKERS; waker++)
        a_deep_pool_keeps_a_waiter_only_while_nobody_can_tell(waker);
    a_limit_of_zero_gives_no_credit();
    a_retried_letter_is_at_risk_for_its_sender();
    a_manifest_comes_back_whole_or_is_refused();
    a_damaged_payload_is_set_aside_alone();
    a_message_whose_queue_went_while_stopped_is_answered_for();
    a_failed_commit_leaves_no_timer_running();
    a_send_is_refused_while_no_pack_can_be_named();
    a_failed_commit_takes_only_provisional_answers_with_it(true);
    a_failed_commit_takes_only_provisional_answers_with_it(false);
    a_backlog_leaves_memory_and_its_stragglers_are_compacted();
    only_letters_that_are_there_count_towards_their_bound();
    a_request_stays_open_until_it_is_answered_or_given_back();
    for (unsigned i = 0; i < 4; i++)
        a_victim_stays_on_offer_to_a_waiting_reader_for_a_moment(i & 1 ? IPCRT_PERSISTENT : 0,
                                                                 i & 2);
    only_expired_letters_are_bounded_and_held_ones_do_not_count();
    FREE_ARRAY(world.loads);
    puts("cases: passed");
}
