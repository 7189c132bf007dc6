/* What each app has been told, and so what must have become of each message. */
#include "world.h"

/* The last byte is the correlation id, if there is one; few are used, so that selectors match. */
void ledger_payload(uint32_t id, struct ipcrt_shape shape, uint8_t *payload) {
    size_t size = ipcrt_shape_size(shape);
    memset(payload, (int)id, size);
    memcpy(payload, &id, MIN(size, sizeof id));
    if (shape.correlation)
        payload[size - 1] = id % 3;
}

void ledger_check_payload(uint32_t id, const void *payload) {
    static uint8_t expected[LARGEST];
    struct ipcrt_shape shape = world.messages.at[id].shape;
    ledger_payload(id, shape, expected);
    CHECK(id == UNTRACKED || !memcmp(payload, expected, ipcrt_shape_size(shape)));
}

static int compare_serial(const void *serial, const void *call) {
    uint64_t a = *(const uint64_t *)serial, b = ((const struct call *)call)->serial;
    return (a > b) - (a < b);
}

static struct call *call_find(uint64_t number, uint64_t serial) {
    struct connection *connection = &world.connections.at[number];
    if (!connection->calls.count)
        return NULL;
    return bsearch(&serial, connection->calls.at, connection->calls.count, sizeof(struct call),
                   compare_serial);
}

uint32_t ledger_id(uint64_t prefix, uint64_t serial) {
    struct call *call = call_find(prefix, serial);
    return call ? call->subject.id : UNTRACKED;
}

struct message *ledger_message(const struct entry *entry) {
    return &world.messages.at[ledger_id(entry->flow->origin->id_prefix, entry->serial)];
}

struct connection *ledger_connection(const struct player *player) {
    return &world.connections.at[player->app.number];
}

/* IPCRT_PENDING means that the app will never know. */
static void call_end(struct player *player, struct call *call, unsigned status) {
    struct message *message = &world.messages.at[call->subject.id];
    call->open = false;
    message->unsure |= status == IPCRT_PENDING;
    if (call->kind == IPCRT_SEND) {
        message->sent |= status == IPCRT_DONE;
        message->reached_journal |= status == IPCRT_NOT_STORED || status == IPCRT_UNKNOWN;
    } else if (call->kind == IPCRT_ACK && status == IPCRT_DONE) {
        message->ended++;
    } else if (call->kind == IPCRT_ACK) {
        PUSH(player->held, call->subject);
    } else if (call->kind == IPCRT_COMMIT || call->kind == IPCRT_UNSTAGE) {
        struct call *staged = ledger_connection(player)->calls.at + call->first_staged;
        for (; staged < call; staged++)
            if (staged->flags & IPCRT_STAGED)
                call_end(player, staged, status);
    }
}

static void hear_status(struct player *player, struct call *call, unsigned status) {
    coverage.statuses[status]++;
    if (call->assumed) { /* a recall cannot know that the sender saw its credit hold */
        CHECK(status == IPCRT_DONE);
        call->assumed = false;
        return;
    }
    CHECK(call->open);
    if (status == IPCRT_PLACED)
        call->on_disk = true;
    else
        call_end(player, call, status);
}

void ledger_hear(struct player *player) {
    for (struct ipcrt_event event; ipcrt_connection_next_event(&player->app.connection, &event);) {
        if (player->rogue)
            continue;
        struct call *call = call_find(player->app.number, event.serial);
        CHECK(call);
        if (event.kind == IPCRT_STATUS) {
            hear_status(player, call, event.code);
            continue;
        }
        coverage.outcomes[event.code]++;
        CHECK(call->flags & CONFIRMS);
        CHECK(++call->receipts <= world.messages.at[call->subject.id].copies);
    }
    struct connection *connection = ledger_connection(player);
    struct call *last = connection->calls.at + connection->calls.count;
    if (connection->calls.count && last[-1].kind == IPCRT_UNSTAGE && last[-1].open)
        call_end(player, last - 1, IPCRT_WITHDRAWN);
}

/* By the time that it is closed, an app has had every status that needs no commit. */
void ledger_part(struct player *player, bool disk_idle) {
    ledger_hear(player);
    struct connection *connection = ledger_connection(player);
    for (size_t i = 0; i < connection->calls.count; i++) {
        struct call *call = &connection->calls.at[i];
        if (!call->open)
            continue;
        CHECK(call->on_disk && !disk_idle);
        call_end(player, call, IPCRT_PENDING);
    }
}

/* With no app connected: each copy is in a queue, was consumed once, or was counted as dropped. */
void ledger_balance(void) {
    for (size_t id = 0; id < world.messages.count; id++)
        world.messages.at[id].present = 0;
    for (struct place *place = world.places; place < world.places + QUEUES; place++) {
        EACH_ENTRY(entry, &place->queue->pool) { ledger_message(entry)->present++; }
    }
    uint64_t surely_gone = 0, perhaps_gone = 0;
    for (size_t id = UNTRACKED + 1; id < world.messages.count; id++) {
        const struct message *message = &world.messages.at[id];
        unsigned found = message->ended + message->present;
        CHECK(found <= (message->sent || message->unsure ? message->copies : 0));
        if (message->sent && !message->unsure) {
            CHECK(found == message->copies || message->lossy);
            surely_gone += message->copies - found;
        }
        if (message->unsure || message->reached_journal)
            perhaps_gone += message->keyed ? 1000 : message->copies;
    }
    CHECK(surely_gone <= world.dropped);
    CHECK(world.dropped <= surely_gone + perhaps_gone || world.has_rogue);
}
