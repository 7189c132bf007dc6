/* Python's part, at random, and the course of one run: play, restart from the store, play on. */
#include <inttypes.h>
#include <sys/mman.h>

#include "world.h"

#define STEPS 1500

struct world world;
struct coverage coverage;

static void hear_notices(void) {
    for (struct ipcrt_notice notice; ipcrt_next_notice(&notice);) {
        CHECK(notice.kind != IPCRT_DAMAGED);
        if (notice.kind == IPCRT_ANSWER)
            ipcrt_origin_release(notice.origin);
        if (notice.kind == IPCRT_LOAD)
            PUSH(world.loads, notice.subject);
        for (struct player *player = world.players; player < world.players + PLAYERS; player++)
            if (notice.kind == IPCRT_PROTOCOL_ERROR && player->app.number == notice.subject &&
                !player->rogue)
                check_failed(notice.text, __FILE__, __LINE__);
    }
}

static void finish_loads(void) {
    for (; world.loads.count; coverage.loads++)
        disk_load(world.loads.at[--world.loads.count]);
}

void operator_pass(void) {
    fake_now_ns += one_in(50) ? below(60) * MILLISECONDS : below(300) * MICROSECONDS;
    if (one_in(2))
        ipcrt_drain(NULL);
    else
        ipcrt_scan(0);
    hear_notices();
}

void operator_quiesce(void) {
    for (unsigned round = 0; round < 2 || !ipcrt_journal_idle() || world.loads.count; round++) {
        CHECK(round < 1000);
        fake_now_ns += 5 * MILLISECONDS;
        disk_commit(IPCRT_DONE);
        finish_loads();
        ipcrt_drain(NULL);
        hear_notices();
        ipcrt_scan(0);
        hear_notices();
    }
}

static struct ipcrt_limit any_limit(const struct place *place, unsigned max) {
    return (struct ipcrt_limit){.max =
                                    one_in(3) ? UNLIMITED : 1 + below(world.roomy ? max * 30 : max),
                                .strategy = place->may_drop ? below(4) : one_in(4)};
}

static void configure(struct place *place) {
    static const char *const senders[] = {"", "*", "a*", "ann"}, *const types[] = {"*", "tick"};
    struct ipcrt_queue_settings settings = {
        .ttl_ns = one_in(5) ? 150 * MILLISECONDS : 0,
        .retry_delay_ns = below(10) * MILLISECONDS,
        .max_deliveries = 1 + below(4),
        .keep_dropped = place->keep_dropped,
    };
    struct ipcrt_limit limits[5] = {any_limit(place, 30000), any_limit(place, 40)};
    size_t count = IPCRT_SIZE_LIMIT + 1 + below(4);
    for (struct ipcrt_limit *limit = limits + 2; limit < limits + count; limit++) {
        *limit = any_limit(place, 8);
        strcpy(limit->sender, ANY_OF(senders));
        strcpy(limit->type, *limit->sender && one_in(2) ? "" : ANY_OF(types));
        if (limit->strategy >= IPCRT_DROP_OLDEST && one_in(3))
            strcpy(limit->victim_type, "tock");
    }
    if (!world.roomy && one_in(5))
        limits[IPCRT_SIZE_LIMIT + below(count - 1)].max = 0;
    ipcrt_queue_configure(place->queue, &settings, limits, count);
    place->overfull = true;
}

static void place_create(unsigned number) {
    struct place *place = &world.places[number];
    char name[] = {(char)('a' + number), 0};
    enum ipcrt_queue_kind kind = number == DEAD       ? IPCRT_DEAD_QUEUE
                                 : number < FIRST_OWN ? IPCRT_STANDING_QUEUE
                                                      : IPCRT_OWN_QUEUE;
    place->queue = rig_queue(name, &place->counters, kind, UNLIMITED, UNLIMITED);
    if (number != DEAD)
        configure(place);
}

static void count_drops(struct place *place) {
    world.dropped += place->keep_dropped ? 0 : place->counters.dropped;
    place->counters.dropped = 0;
}

static void place_renew(unsigned number) {
    ipcrt_drain(NULL);
    for (struct player *player = world.players; player < world.players + PLAYERS; player++)
        player_leave_place(player, number);
    ipcrt_queue_delete(world.places[number].queue,
                       number < FIRST_OWN ? IPCRT_DELETED : IPCRT_RECEIVER_GONE);
    count_drops(&world.places[number]);
    place_create(number);
}

static void purge(struct place *place) {
    ipcrt_drain(NULL);
    count_drops(place);
    EACH_ENTRY(entry, &place->queue->pool) { ledger_message(entry)->lossy = true; }
    world.dropped += ipcrt_queue_purge(place->queue);
    place->counters.dropped = 0;
}

/* Pages through a queue. The last message that it shows is left in `last`. */
static bool browse(struct queue *queue, struct ipcrt_message *last) {
    struct ipcrt_selector everything = {0};
    struct ipcrt_message page[3];
    *last = (struct ipcrt_message){.priority = IPCRT_PRIORITIES - 1};
    long shown = 0, count;
    while ((count = ipcrt_browse(queue, &everything, sizeof everything, last, page, 3)) > 0) {
        shown += count;
        *last = page[count - 1];
    }
    long expected = 0;
    EACH_ENTRY(entry, &queue->pool) {
        expected +=
            entry->state != HELD && !(entry->flags & (STORING | VICTIM)) && !entry_overdue(entry);
    }
    CHECK(shown == expected);
    return shown;
}

static void retry(struct place *to) {
    struct ipcrt_message letter;
    if (!browse(all_queues.dead, &letter) ||
        !ipcrt_describe_dead(NULL, letter.handle, letter.serial, &letter))
        return;
    struct message *message = ledger_message(entry_at(letter.handle));
    message->lossy |= to->may_drop && !to->keep_dropped;
    struct origin *origin = rig_origin(letter.origin->id_prefix, "bob", "tock");
    coverage.retries += ipcrt_retry(letter.handle, to->queue, origin);
    ipcrt_origin_release(origin);
}

static void close_arenas(void) {
    for (size_t i = 0; i < world.arenas.count; i++) {
        struct arena **arena = &world.arenas.at[i].arena;
        if (*arena && !(*arena)->sender && ipcrt_arena_close(*arena))
            *arena = NULL;
    }
}

static void administer(void) {
    unsigned number = 1 + below(ROGUES_QUEUE - 1), choice = below(20);
    struct ipcrt_message last;
    if (choice < 4)
        configure(&world.places[number]);
    else if (choice < 5)
        place_renew(number);
    else if (choice < 6)
        purge(&world.places[number - 1]);
    else if (choice < 11)
        retry(&world.places[number]);
    else if (choice < 13)
        browse(world.places[number].queue, &last);
    else if (choice < 15)
        close_arenas();
    else
        ipcrt_journal_accept(true);
}

static void step(void) {
    struct player *player = &ANY_OF(world.players);
    if (!player->app.client)
        player_open(player);
    player_act(player);
    if (player->app.client->broken || one_in(200)) {
        coverage.expelled += player->app.client->broken;
        CHECK(player->rogue || !player->app.client->broken);
        player_close(player, one_in(2));
    }
    if (one_in(2))
        operator_pass();
    if (one_in(4))
        disk_commit(!world.disk_fails || !one_in(15) ? IPCRT_DONE
                    : one_in(2)                      ? IPCRT_NOT_STORED
                                                     : IPCRT_UNKNOWN);
    if (one_in(4))
        finish_loads();
    if (one_in(15))
        administer();
    if (one_in(4))
        check_counts();
    if (one_in(40)) {
        operator_quiesce();
        check_at_rest();
    }
}

/* A digest of what the store must keep. */
static uint64_t persistent_digest(void) {
    uint64_t digest = 0;
    for (unsigned number = 0; number < QUEUES; number++) {
        EACH_ENTRY(entry, &world.places[number].queue->pool) {
            uint64_t due_ns =
                entry->state == DELAYED && entry->due_ns > clocks.now_ns ? entry->due_ns : 0;
            uint64_t fields[] = {number,
                                 entry->serial,
                                 entry->order,
                                 entry->priority,
                                 entry->outcome,
                                 entry->created_ns,
                                 entry_size(entry),
                                 entry->correlation,
                                 entry->expires_ns,
                                 entry->flags & DISPOSABLE,
                                 due_ns};
            const struct origin *origin = entry->flow->origin;
            if (entry->flags & IPCRT_PERSISTENT && !entry_overdue(entry))
                digest += hash_bytes(origin->bytes, origin->size,
                                     hash_bytes(fields, sizeof fields, digest));
        }
    }
    return digest;
}

static void close_players(void) {
    for (struct player *player = world.players; player < world.players + PLAYERS; player++)
        if (player->app.client)
            player_close(player, true);
    for (unsigned number = FIRST_OWN; number < QUEUES; number++)
        place_renew(number);
    operator_quiesce();
    for (unsigned number = 0; number < QUEUES; number++)
        count_drops(&world.places[number]);
}

/* Ends the dispatcher tidily, but leaves the store as a crash would. */
static void shut_down(void) {
    struct disk kept = disk_copy();
    uint64_t stopped_ns = fake_now_ns;
    for (unsigned number = 0; number < QUEUES; number++) {
        EACH_ENTRY(entry, &world.places[number].queue->pool) {
            ledger_message(entry)->ended += !(entry->flags & IPCRT_PERSISTENT);
        }
    }
    for (unsigned number = QUEUES; number--;)
        ipcrt_queue_delete(world.places[number].queue, IPCRT_DELETED);
    operator_quiesce();
    close_arenas();
    for (size_t i = 0; i < disk.rows.count; i++)
        CHECK(disk.rows.at[i].kind == IPCRT_PUT_KEYS);
    for (struct player *player = world.players; player < world.players + PLAYERS; player++)
        CHECK(!player->account.used);
    rig_stop();
    disk_wipe();
    disk = kept;
    fake_now_ns = stopped_ns;
}

static void world_free(void) {
    for (size_t i = 0; i < world.connections.count; i++)
        free(world.connections.at[i].calls.at);
    for (size_t i = 0; i < world.arenas.count; i++)
        munmap(world.arenas.at[i].bytes, ARENA_BYTES);
    free(world.connections.at);
    free(world.arenas.at);
    free(world.messages.at);
    free(world.loads.at);
    disk_wipe();
}

void play(uint64_t seed) {
    fake_chance = seed << 32;
    fake_now_ns = 0;
    world = (struct world){.has_rogue = seed % 3 == 0, .disk_fails = seed % 2};
    world.roomy = one_in(2);
    world.players[0].rogue = world.has_rogue;
    PUSH(world.messages, {.copies = 0});
    PUSH(world.connections, {{0}}); /* number 0 is nobody */
    for (struct player *player = world.players; player < world.players + PLAYERS; player++)
        player->account.limit = one_in(6) ? 30000 : UINT32_MAX;
    for (unsigned number = DEAD + 1; number < QUEUES; number++)
        world.places[number] = (struct place){.may_drop = one_in(2), .keep_dropped = one_in(2)};
    for (uint64_t life = 0, digest = 0; life < 2; life++) {
        snprintf(rig_context, sizeof rig_context, "seed %" PRIu64 ", life %" PRIu64, seed, life);
        rig_start();
        for (unsigned number = 0; number < QUEUES; number++)
            place_create(number);
        disk_restore();
        CHECK(persistent_digest() == digest);
        for (unsigned i = 0; i < STEPS; i++)
            step();
        close_players();
        check_counts();
        ledger_balance();
        digest = persistent_digest();
        shut_down();
    }
    world_free();
}
