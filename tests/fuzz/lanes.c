/* Two apps write any records and selectors to FIFOOut, and anything to their cursors. Whatever they
 * do, their account is empty once they and the queues have gone. */
#include <sys/mman.h>
#include <unistd.h>

#include "scene.h"

#define APPS 2
#define ROUTES (PLACES + 3) /* to each queue; then a topic, a request and a reply */
#define TOPIC DEAD

static struct fuzzed {
    struct app app;
    struct arena *arena;
} apps[APPS];

static void open_route(struct app *app, unsigned slot) {
    static const enum place others[] = {OWN, STANDING, OWN}, topic[] = {OWN, TIGHT, DROPPING};
    bool asks = slot == PLACES || slot == PLACES + 1, answers = slot == PLACES + 2;
    struct origin *origin = scene_origin(app->number, app->number % 2 ? "t" : "u",
                                         answers ? "ipcrt.reply.0000000000000001@s" : "q@s",
                                         asks ? "ipcrt.reply.0000000000000001@s" : "");
    struct ipcrt_target targets[COUNT_OF(topic)];
    size_t count = slot == TOPIC ? COUNT_OF(topic) : 1;
    for (size_t i = 0; i < count; i++) {
        enum place place = slot == TOPIC ? topic[i] : slot < PLACES ? slot : others[slot - PLACES];
        targets[i] = (struct ipcrt_target){queues[place], origin, {(char)i}, place == TIGHT};
    }
    ipcrt_route_open(app->client, slot, targets, count, AUDIENCE);
    ipcrt_origin_release(origin);
}

static void join(struct fuzzed *one, uint64_t number, struct ipcrt_account *account) {
    int fd;
    app_open(&one->app, number, account);
    munmap(rig_shared_memory(ARENA_BYTES, &fd), ARENA_BYTES);
    one->arena = ipcrt_arena_open(one->app.client, 0, fd, ARENA_BYTES, (uint32_t)number, AUDIENCE);
    close(fd);
    for (unsigned slot = 0; slot < ROUTES; slot++)
        open_route(&one->app, slot);
    for (enum place place = 0; place < PLACES; place++)
        ipcrt_feed_open(one->app.client, place, queues[place]);
}

static void leave(struct fuzzed *one, bool orderly) {
    struct client *client = one->app.client;
    for (unsigned slot = 0; slot < ROUTES; slot++)
        ipcrt_route_close(client->routes.at[slot]);
    for (enum place place = 0; place < PLACES; place++) {
        ipcrt_tasks_write_off(client->feeds.at[place]);
        ipcrt_feed_close(client->feeds.at[place]);
    }
    ipcrt_arena_retire(one->arena, true);
    ipcrt_client_close(client, orderly);
    app_free(&one->app);
}

static void write_record(struct app *app, struct input *input, uint8_t kind, uint32_t argument) {
    uint8_t flags = (uint8_t)input_number(input, 1), payload[255 * 8] = {0};
    size_t given = input_copy(input, payload, input_number(input, 1));
    size_t size = MAX(given, input_number(input, 1) * 8);
    ipcrt_connection_note(&app->connection, kind, flags, argument, payload, size);
}

/* Steps that random bytes would seldom spell out are given, so that runs get past them. */
static void act(struct app *app, struct input *input) {
    struct ipcrt_lanes *lanes = app->connection.lanes;
    unsigned step = INPUT_CHOICE(input, 11), slot = INPUT_CHOICE(input, ROUTES);
    struct ipcrt_feed_state *feed = &lanes->feeds[slot];
    switch (step) {
    case 0:
        write_record(app, input, INPUT_CHOICE(input, IPCRT_OFFER + 1), slot);
        break;
    case 1:
        write_record(app, input, IPCRT_SEND, slot | LOAD(lanes->grants[slot].epoch) << 16);
        break;
    case 2:
        scene_turn(IPCRT_DONE);
        write_record(app, input, IPCRT_ACK + slot % 5, app->client->party.held);
        break;
    case 3:
        input_copy(input, ipcrt_connection_append(&app->connection, 16, 0, &(uint64_t){0}), 16);
        break;
    case 4:
        STORE(feed->demand, (uint32_t)input_number(input, 4));
        app_note(app, IPCRT_WANT, 0, slot);
        break;
    case 5:
        scene_turn(IPCRT_DONE);
        STORE(feed->cursor, LOAD(feed->head));
        break;
    case 6:
        STORE(feed->cursor, LOAD(feed->cursor) + input_number(input, 1 << slot % 4));
        break;
    case 7:
        STORE(lanes->event_tail, input_number(input, 1 << slot % 4));
        break;
    case 8:
        fake_now_ns += input_number(input, 1) * 10 * MILLISECONDS;
        scene_turn(slot ? IPCRT_DONE : IPCRT_NOT_STORED);
        break;
    case 9:
        ipcrt_route_close(app->client->routes.at[slot]);
        open_route(app, slot);
        break;
    default:
        ipcrt_tasks_join(queues[OWN]);
        ipcrt_queue_recall(queues[REPLICATED]);
    }
    ipcrt_connection_publish(&app->connection);
    ipcrt_connection_ring(&app->connection);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    struct input input = {data, size};
    struct ipcrt_account account = {.limit = UINT32_MAX};
    scene_open();
    for (unsigned i = 0; i < APPS; i++)
        join(&apps[i], i + 1, &account);
    scene_turn(IPCRT_DONE);
    while (input.left)
        act(&apps[INPUT_CHOICE(&input, APPS)].app, &input);
    scene_turn(IPCRT_DONE);
    for (unsigned i = 0; i < APPS; i++)
        leave(&apps[i], i);
    scene_quiesce();
    for (unsigned i = 0; i < APPS; i++)
        CHECK(ipcrt_arena_close(apps[i].arena));
    scene_close();
    CHECK(!account.used);
    return 0;
}
