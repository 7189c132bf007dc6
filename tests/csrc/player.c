/* What an app does, at random. A rogue does the same, and then spoils what it wrote. */
#include <unistd.h>

#include "world.h"

static const char *const senders[] = {"ann", "abe", "bob"}, *const types[] = {"", "tick", "tock"};

static struct call *call_add(struct player *player, struct call call) {
    static struct call ignored;
    CHECK(call.serial != NEVER);
    struct call *added = player->rogue ? &ignored : EXTEND(ledger_connection(player)->calls, 1);
    *added = call;
    return added;
}

static void spoil_records(struct ipcrt_connection *connection) {
    uint64_t from = LOAD(connection->lanes->out_head), size = connection->out.head - from;
    if (from >= connection->out.head)
        return;
    for (unsigned left = one_in(8) ? 64 : 1; left; left--) {
        uint8_t *byte = ipcrt_ring_at(&connection->out, from + below(MIN(size, 48)));
        *byte = (uint8_t)(one_in(2) ? below(256) : *byte ^ 1u << below(8));
    }
}

static void spoil_cursors(struct player *player) {
    struct ipcrt_lanes *lanes = player->app.connection.lanes;
    struct ipcrt_feed_state *state = &lanes->feeds[below(FEEDS) * IPCRT_WIDE_FEEDS];
    _Atomic uint64_t *words[] = {&lanes->out_head, &lanes->event_tail, &state->cursor};
    _Atomic uint64_t *word = ANY_OF(words);
    STORE(*word, one_in(4) ? hash_mix(fake_chance, 1) : LOAD(*word) + below(256) - 128);
    STORE(state->demand, below(UINT32_MAX));
    ipcrt_connection_ring(&player->app.connection);
}

static void publish(struct player *player) {
    if (player->rogue && one_in(4))
        spoil_records(&player->app.connection);
    ipcrt_connection_publish(&player->app.connection);
}

/* The dispatcher can run between any two of an app's instructions. */
static void be_preempted(void) {
    if (one_in(6))
        operator_pass();
}

static void route_close(struct sending *sending) {
    if (sending->route)
        ipcrt_route_close(sending->route);
    sending->route = NULL;
}

static void route_open(struct player *player, struct sending *sending) {
    ipcrt_drain(player->app.client);
    route_close(sending);
    struct queue *queues[QUEUES];
    size_t count = 0;
    sending->places = 0;
    for (unsigned tries = one_in(5) ? 2 : 1; tries; tries--)
        sending->places |= 1u << (1 + below(player->rogue ? ROGUES_QUEUE : ROGUES_QUEUE - 1));
    for (unsigned place = 0; place < QUEUES; place++)
        if (sending->places >> place & 1)
            queues[count++] = world.places[place].queue;
    sending->credit = (struct ipcrt_credit){.slot = (uint16_t)(sending - player->routes)};
    sending->route = app_route(&player->app, sending->credit.slot, ANY_OF(senders), ANY_OF(types),
                               queues, count);
}

static void player_retire_arena(struct player *player) {
    if (player->arena)
        ipcrt_arena_retire(player->arena, !one_in(3));
    player->arena = NULL;
}

static void arena_renew(struct player *player) {
    ipcrt_drain(player->app.client);
    player_retire_arena(player);
    int fd;
    uint8_t *bytes = rig_shared_memory(ARENA_BYTES, &fd);
    player->arena = ipcrt_arena_open(player->app.client, 0, fd, ARENA_BYTES,
                                     (uint32_t)world.arenas.count, AUDIENCE);
    close(fd);
    ipcrt_arena_init(&player->allocator, player->app.connection.lanes, 0, bytes, ARENA_BYTES);
    PUSH(world.arenas, {player->arena, bytes});
}

/* A new message, or a repeat of a recent keyed one. */
static uint32_t message_choose(const struct sending *sending, bool keyed) {
    uint32_t id = (uint32_t)world.messages.count;
    for (uint32_t old = id - 1; keyed && old > UNTRACKED && id - old < 40; old--)
        if (world.messages.at[old].keyed && one_in(3))
            return old;
    uint32_t body = below(one_in(20) ? LARGEST - 8 : one_in(8) ? 2000 : 100);
    PUSH(world.messages, {.shape = {body, (uint16_t)below(4), one_in(2), IPCRT_BYTES},
                          .copies = (unsigned)__builtin_popcount(sending->places),
                          .keyed = keyed});
    return id;
}

static uint8_t send_flags(const struct sending *sending, bool staged) {
    static const uint8_t confirms[] = {0, 0, 0, IPCRT_CONFIRM_ARRIVED, IPCRT_CONFIRM_CONSUMED};
    uint8_t flags = ANY_OF(confirms) | (staged ? IPCRT_STAGED : 0);
    if (flags & CONFIRMS && one_in(4))
        flags |= IPCRT_CONFIRM_BY_MESSAGE;
    if (!(sending->places & ((1u << FIRST_OWN) - 1)) || one_in(2))
        return flags;
    bool keyed = __builtin_popcount(sending->places) == 1 && one_in(4);
    return flags | IPCRT_PERSISTENT | (keyed ? IPCRT_KEYED : 0);
}

static void send_one(struct player *player, struct sending *sending, bool staged) {
    static uint8_t inline_payload[IPCRT_MAX_INLINE];
    struct ipcrt_connection *connection = &player->app.connection;
    uint8_t flags = send_flags(sending, staged), *payload = inline_payload;
    uint32_t id = message_choose(sending, flags & IPCRT_KEYED && !player->rogue);
    struct ipcrt_send send = {.shape = world.messages.at[id].shape,
                              .priority = (uint16_t)(one_in(3) ? below(IPCRT_PRIORITIES) : 4)};
    if (one_in(8))
        send.expires_ns = monotonic_ns() + below(100) * MILLISECONDS;
    size_t size = ipcrt_shape_size(send.shape);
    if (size > IPCRT_MAX_INLINE || (size && one_in(3))) {
        size_t offset = ipcrt_arena_place(&player->allocator, size);
        if (offset == IPCRT_NO_PLACE)
            return;
        flags |= IPCRT_IN_ARENA;
        send.block = (uint32_t)(offset / IPCRT_BLOCK_UNIT);
        payload = player->allocator.bytes + offset;
    }
    ledger_payload(id, send.shape, payload);
    for (unsigned place = 0; place < QUEUES; place++)
        if (sending->places >> place & 1 && world.places[place].may_drop)
            world.messages.at[id].lossy |= !world.places[place].keep_dropped;

    bool credited = !(flags & (IPCRT_STAGED | IPCRT_KEYED)) && !one_in(10) &&
                    ipcrt_credit_claim(connection, &sending->credit, size);
    if (credited)
        ipcrt_credit_spend(&sending->credit, size);
    send.record.flags = flags | (credited ? IPCRT_CREDITED : 0);
    send.record.argument = sending->credit.slot | (uint32_t)sending->credit.epoch << 16;
    uint64_t serial = app_send(&player->app, send, (uint64_t[]){id, player->rogue}, payload);
    struct call *call = call_add(player, (struct call){.serial = serial,
                                                       .subject.id = id,
                                                       .kind = IPCRT_SEND,
                                                       .flags = flags,
                                                       .open = !staged});
    be_preempted();
    publish(player);
    be_preempted();
    call->on_disk = credited && flags & IPCRT_PERSISTENT;
    if (!credited || call->on_disk || player->rogue)
        return;
    coverage.credited++;
    call->assumed = world.messages.at[id].sent = ipcrt_credit_held(connection, &sending->credit);
    call->open = !call->assumed;
    coverage.in_doubt += call->open;
}

static void cancel_one(struct player *player) {
    struct connection *connection = ledger_connection(player);
    for (size_t i = connection->calls.count; i--;)
        if (connection->calls.at[i].open && one_in(2)) {
            ipcrt_connection_note(&player->app.connection, IPCRT_CANCEL, 0, 0,
                                  &connection->calls.at[i].serial, sizeof(uint64_t));
            return;
        }
}

static void ack_or_nack_one(struct player *player, bool staged) {
    if (!player->held.count)
        return;
    struct held *slot = &player->held.at[below(player->held.count)], held = *slot;
    *slot = player->held.at[--player->held.count];
    if (staged) {
        uint64_t serial = app_note(&player->app, IPCRT_ACK, IPCRT_STAGED, held.handle);
        call_add(player, (struct call){serial, held, .kind = IPCRT_ACK, .flags = IPCRT_STAGED});
    } else if (one_in(3)) {
        uint64_t delay_ns = below(3) * 20 * MILLISECONDS;
        ipcrt_connection_note(&player->app.connection, IPCRT_NACK, 0, held.handle, &delay_ns,
                              one_in(2) ? sizeof delay_ns : 0);
    } else {
        app_note(&player->app, IPCRT_ACK, 0, held.handle);
        world.messages.at[held.id].ended++;
    }
}

static void ask(struct player *player, uint8_t kind, uint8_t flags, uint32_t argument) {
    call_add(player, (struct call){.serial = app_note(&player->app, kind, flags, argument),
                                   .first_staged = player->first_staged,
                                   .kind = kind,
                                   .open = true,
                                   .on_disk = kind == IPCRT_FLUSH});
}

static void end_transaction(struct player *player) {
    ask(player, one_in(5) ? IPCRT_UNSTAGE : IPCRT_COMMIT, 0, 0);
    player->first_staged = ledger_connection(player)->calls.count;
    ledger_hear(player);
}

static void feed_close(struct reading *reading) {
    if (reading->feed)
        ipcrt_feed_close(reading->feed);
    reading->feed = NULL;
}

static void feed_open(struct player *player, struct reading *reading) {
    ipcrt_drain(player->app.client);
    feed_close(reading);
    unsigned slot = (unsigned)(reading - player->feeds) * IPCRT_WIDE_FEEDS;
    reading->place = player->rogue ? ROGUES_QUEUE : below(ROGUES_QUEUE);
    reading->generation = 0;
    reading->feed = ipcrt_feed_open(player->app.client, slot, world.places[reading->place].queue);
    ipcrt_reader_init(&reading->reader, &player->app.connection, slot);
}

static void select_anew(struct player *player, struct reading *reading) {
    static const char *const patterns[][2] = {{"", ""},       {"ann", ""},  {"a*", ""},
                                              {"", "t*"},     {"", "tick"}, {"*", "tock"},
                                              {"bob", "tick"}};
    struct {
        struct ipcrt_selector header;
        char rest[64];
    } selector = {.header = {.correlation_size = 1}, .rest = {(char)below(3)}};
    char *end = selector.rest + 1;
    for (unsigned terms = below(4); terms; terms--) {
        const char *const *term = ANY_OF(patterns);
        end = stpcpy(stpcpy(end, term[0]) + 1, term[1]) + 1;
    }
    selector.header.patterns_size = (uint32_t)(end - selector.rest - 1);
    selector.header.flags = one_in(5) ? IPCRT_BY_CORRELATION : 0;
    EACH_ENTRY(entry, &reading->feed->queue->pool) {
        if (one_in(60)) {
            selector.header.flags |= IPCRT_BY_ID;
            selector.header.id_prefix = entry->flow->origin->id_prefix;
            selector.header.id_serial = entry->serial;
        }
    }
    ipcrt_connection_note(&player->app.connection, IPCRT_SELECT, 0,
                          reading->feed->slot | (uint32_t)++reading->generation << 16, &selector,
                          sizeof selector);
}

static void want(struct player *player, struct reading *reading) {
    STORE(reading->reader.state->demand, one_in(4) ? below(20) : 1);
    if (one_in(4))
        ask(player, IPCRT_WANT, IPCRT_LAST_CALL, reading->feed->slot);
    else
        app_note(&player->app, IPCRT_WANT, 0, reading->feed->slot);
}

static void offer_copy(struct reading *reading, const struct ipcrt_offer *offer,
                       const uint8_t *record, char *payload) {
    const void *bytes = record + IPCRT_SHORT_OFFER;
    if (offer->record.flags & IPCRT_IN_ARENA) {
        bytes = world.arenas.at[offer->arena].bytes + (size_t)offer->block * IPCRT_BLOCK_UNIT;
    } else if (offer->record.flags & IPCRT_ELSEWHERE) {
        struct ipcrt_message message;
        CHECK(ipcrt_describe_offer(reading->feed, offer->record.argument, offer->serial, &message));
        coverage.fetched++;
        if (!message.body) {
            CHECK(disk_read(&message, payload));
            return;
        }
        bytes = message.body->data;
    }
    memcpy(payload, bytes, ipcrt_shape_size(offer->shape));
}

static bool take_one(struct player *player, struct reading *reading) {
    static char payload[ARENA_BYTES];
    struct ipcrt_reader *reader = &reading->reader;
    if (!ipcrt_reader_begin(reader))
        return false;
    struct ipcrt_offer offer = {0};
    const uint8_t *record;
    size_t size;
    do {
        size = ipcrt_reader_peek(reader, &offer.record, &record);
        if (!size && player->rogue)
            return false;
        CHECK(size);
        reader->position += size;
        if (offer.record.kind == IPCRT_CONTEXT && !player->rogue)
            memcpy(&reading->prefixes[offer.record.argument & 0xffff], record + 8, 8);
    } while (offer.record.kind != IPCRT_OFFER);
    memcpy(&offer, record, MIN(size, sizeof offer));
    if (offer.generation != reading->generation)
        return false;
    if (!player->rogue)
        offer_copy(reading, &offer, record, payload);
    be_preempted();
    if (!ipcrt_reader_take(&player->app.connection, reader, reader->position)) {
        coverage.lost_races++;
        return false;
    }
    coverage.taken++;
    STORE(reader->state->demand, 0);
    uint32_t id = ledger_id(reading->prefixes[offer.context], offer.serial);
    id = player->rogue ? UNTRACKED : id;
    ledger_check_payload(id, payload);
    if (offer.record.flags & IPCRT_NEEDS_ACK)
        PUSH(player->held, {offer.record.argument, id});
    else
        world.messages.at[id].ended++;
    if (offer.record.flags & IPCRT_LEASED && !one_in(4)) {
        coverage.leases++;
        app_note(&player->app, IPCRT_RELEASE, one_in(8) ? IPCRT_PIN : 0, offer.lease);
    }
    return true;
}

static void receive(struct player *player, struct reading *reading, unsigned max) {
    for (bool asked = false; max;) {
        if (take_one(player, reading)) {
            max--;
            asked = false;
        } else if (asked) {
            return;
        } else {
            want(player, reading);
            publish(player);
            operator_pass();
            asked = true;
        }
    }
}

void player_act(struct player *player) {
    struct sending *sending = &ANY_OF(player->routes);
    struct reading *reading = &ANY_OF(player->feeds);
    if (!sending->route || one_in(100))
        route_open(player, sending);
    if (!reading->feed || one_in(40))
        feed_open(player, reading);
    if (!player->arena || one_in(300))
        arena_renew(player);
    unsigned choice = below(100), burst = one_in(6) ? below(20) + 1 : 1;
    if (choice < 22)
        while (burst--)
            send_one(player, sending, false);
    else if (choice < 26)
        send_one(player, sending, true);
    else if (choice < 29)
        ack_or_nack_one(player, true);
    else if (choice < 33)
        end_transaction(player);
    else if (choice < 37)
        cancel_one(player);
    else if (choice < 39)
        ask(player, IPCRT_FLUSH, 0, 0);
    else if (choice < 42)
        select_anew(player, reading);
    else if (choice < 52)
        want(player, reading);
    else if (choice < 75)
        receive(player, reading, burst * 2);
    else
        while (burst--)
            ack_or_nack_one(player, false);
    publish(player);
    if (player->rogue && one_in(30))
        spoil_cursors(player);
    ledger_hear(player);
}

void player_open(struct player *player) {
    app_open(&player->app, world.connections.count, &player->account);
    PUSH(world.connections, {{0}});
    player->first_staged = 0;
}

void player_leave_place(struct player *player, unsigned place) {
    for (unsigned i = 0; i < ROUTES; i++)
        if (player->routes[i].places >> place & 1)
            route_close(&player->routes[i]);
    for (unsigned i = 0; i < FEEDS; i++)
        if (player->feeds[i].place == place)
            feed_close(&player->feeds[i]);
}

void player_close(struct player *player, bool orderly) {
    ipcrt_drain(player->app.client);
    for (unsigned place = 0; place < QUEUES; place++)
        player_leave_place(player, place);
    player_retire_arena(player);
    if (orderly)
        operator_quiesce();
    ipcrt_client_close(player->app.client, orderly);
    ipcrt_drain(NULL);
    ledger_part(player, orderly);
    FREE_ARRAY(player->held);
    app_free(&player->app);
}
