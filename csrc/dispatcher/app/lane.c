/* Reading FIFOOut. Every byte is input: each header is copied, then checked. A handler returns
 * NULL, or the protocol error for which the client is disconnected. */
#include "../store/store.h"
#include "app.h"

struct reading {
    struct client *client;
    struct ipcrt_record record;
    const uint8_t *bytes; /* the whole record, in shared memory */
    size_t size;
    uint64_t serial;
};

static bool read_word(const struct reading *reading, uint64_t *word) {
    if (reading->size < sizeof reading->record + sizeof *word)
        return false;
    ipcrt_snapshot(word, reading->bytes + sizeof reading->record, sizeof *word);
    return true;
}

static struct entry *make_entry(const struct ipcrt_send *send, uint64_t serial,
                                const struct target *target, struct body *body) {
    struct entry *entry = entry_new(target->flow, body);
    entry->serial = serial;
    entry->priority = send->priority & 15;
    entry->flags = (send->record.flags & FROM_SENDER) | (send->by_default ? BY_DEFAULT : 0) |
                   (send->ttl_from_timeout ? DISPOSABLE : 0);
    if (UNLIKELY(entry->flags & IPCRT_PERSISTENT) &&
        !(send->by_default ? target->persistent : target->flow->queue->kind.durable))
        entry->flags &= ~IPCRT_PERSISTENT; /* subscribers differ */
    entry->expires_ns = MIN(send->expires_ns, MAX_DELAY_NS);
    entry_set_shape(entry, send->shape);
    return entry;
}

static const char *send_on_credit(const struct reading *reading, const struct ipcrt_send *send,
                                  struct route *route, struct body *body) {
    if (!route->places || body->size > route->bytes ||
        send->record.flags & (IPCRT_STAGED | IPCRT_KEYED))
        return "a send beyond its credit";
    bool persistent = send->record.flags & IPCRT_PERSISTENT;
    credit_spend(route, body->size);
    route->client->run++;
    this_pass.moved += 1 + (route->client->run > 3 ? body->size / 4096 : 0);
    if (UNLIKELY(persistent) && journal_refuses()) {
        client_status(route->client, reading->serial, IPCRT_NOT_STORED);
        return NULL;
    }
    for (size_t i = 0; i < route->target_count; i++) {
        struct entry *entry = make_entry(send, reading->serial, &route->targets[i], body);
        room_admit(entry);
        if (UNLIKELY(persistent))
            journal_put(entry);
        else
            entry_arrive(entry);
    }
    route->client->party.counters->sent++;
    route->in_doubt = persistent ? 0 : reading->serial + 1;
    if (UNLIKELY(persistent))
        journal_confirm(&route->client->party, reading->serial, false);
    return NULL;
}

static struct pending_send *staged_send(struct client *client) {
    return client->staged ? client->staged : (client->staged = pending_new(client));
}

static const char *check_staged(const struct pending_send *pending) {
    return pending->items.count + pending->acks.count > IPCRT_MAX_STAGED ? "too much staged" : NULL;
}

static size_t send_key_size(const struct ipcrt_send *send) {
    return send->record.flags & IPCRT_KEYED ? IPCRT_KEY_BYTES : 0;
}

/* `refusal` is a status that is already certain, or 0. */
COLD static const char *send_without_credit(const struct reading *reading,
                                            const struct ipcrt_send *send, struct route *route,
                                            struct body *body, unsigned refusal) {
    struct client *client = reading->client;
    bool staged = send->record.flags & IPCRT_STAGED;
    struct pending_send *pending = staged ? staged_send(client) : pending_new(client);
    if (!refusal && client->account->used > client->account->limit)
        refusal = IPCRT_OVER_QUOTA;
    if (refusal && !pending->failure) {
        pending->failure = (uint16_t)refusal;
        pending->obstacle = IPCRT_NO_LIMIT | send->record.argument << 16;
    }
    for (size_t i = 0; !pending->failure && i < route->target_count; i++) {
        struct item item = {.entry = make_entry(send, reading->serial, &route->targets[i], body),
                            .route = route};
        const struct queue_kind *kind = &item.entry->flow->queue->kind;
        if (send->from_broker && kind->take_identity) {
            struct ipcrt_broker_identity identity;
            ipcrt_snapshot(&identity, reading->bytes + sizeof *send + send_key_size(send),
                           sizeof identity);
            kind->take_identity(item.entry, &identity);
        }
        item.keyed = send->record.flags & IPCRT_KEYED && item.entry->flags & IPCRT_PERSISTENT;
        if (item.keyed) {
            memcpy(item.key, reading->bytes + sizeof *send, sizeof item.key);
            item.key[0] ^= route->targets[i].key_salt[0];
            item.key[1] ^= route->targets[i].key_salt[1];
        }
        PUSH(pending->items, item);
    }
    if (staged)
        return check_staged(pending);
    admission_submit(pending, reading->serial, pending->items.count == 1);
    return NULL;
}

static const char *read_send(const struct reading *reading) {
    struct client *client = reading->client;
    struct ipcrt_send send;
    if (reading->size < sizeof send)
        return "a short send";
    ipcrt_snapshot(&send, reading->bytes, sizeof send);
    send.record = reading->record;
    size_t header = sizeof send + send_key_size(&send) +
                    (send.from_broker ? sizeof(struct ipcrt_broker_identity) : 0);
    if (reading->size < header)
        return "a short send";
    size_t size = ipcrt_shape_size(send.shape);
    if (send.priority >= IPCRT_PRIORITIES || send.shape.body > IPCRT_MAX_BODY)
        return "a priority or size out of range";

    struct route *route = SLOT(client->routes, send.record.argument & 0xffff);
    unsigned refusal = route ? 0 : IPCRT_ROUTE_CLOSED;
    struct body *body = NULL;
    if (send.record.flags & IPCRT_IN_ARENA) {
        struct arena *arena = SLOT(client->arenas, send.arena);
        uint64_t offset = (uint64_t)send.block * IPCRT_BLOCK_UNIT;
        if (arena && (!size || offset + size > arena->size))
            return "a body outside its arena";
        if (arena)
            body = body_in_arena(arena, offset, size);
        if (!arena || (route && arena->audience != route->audience))
            refusal = IPCRT_ROUTE_CLOSED;
    } else {
        if (size > IPCRT_MAX_INLINE || header + size > reading->size)
            return "a body outside its record";
        uint8_t *bytes;
        body = body_new(size, client->account, &bytes);
        memcpy(bytes, reading->bytes + header, size);
    }

    bool credited = send.record.flags & IPCRT_CREDITED;
    if (credited && !refusal && route->epoch != send.record.argument >> 16)
        refusal = IPCRT_AGAIN;
    if (route)
        route->last_size = (uint32_t)size;
    if (body)
        body->references++;
    const char *error = LIKELY(credited && !refusal)
                            ? send_on_credit(reading, &send, route, body)
                            : send_without_credit(reading, &send, route, body, refusal);
    if (body)
        body_release(body);
    return error;
}

static const char *read_ack(const struct reading *reading) {
    struct client *client = reading->client;
    struct entry *entry = entry_find(reading->record.argument);
    if (entry && entry->state == OFFERED && entry->feed->client == client)
        feed_reap(entry->feed);
    if (!entry || entry->state != HELD || entry->holder != &client->party ||
        entry->flags & ACK_STAGED)
        return "an ack for a message that it does not hold";
    if (reading->record.kind == IPCRT_ACK && reading->record.flags & IPCRT_STAGED) {
        entry->flags |= ACK_STAGED;
        PUSH(staged_send(client)->acks, entry);
        return check_staged(client->staged);
    }
    if (entry->flags & IPCRT_PERSISTENT)
        journal_acked(&client->party);
    if (reading->record.flags & IPCRT_SUSPECT)
        entry->flags |= SUSPECT;
    uint64_t delay_ns;
    if (reading->record.kind == IPCRT_ACK)
        entry_consume(entry);
    else if (reading->record.kind == IPCRT_DEAD_LETTER && entry->flow->queue->kind.forwards)
        entry_dead_letter(entry, IPCRT_TOO_LARGE);
    else if (reading->record.flags & IPCRT_UNUSED)
        entry_return(entry, false, 0);
    else if (read_word(reading, &delay_ns))
        entry_return(entry, true, MIN(delay_ns, MAX_DELAY_NS));
    else
        entry_return(entry, true, BACKING_OFF);
    return NULL;
}

static const char *read_select(const struct reading *reading, struct feed *feed) {
    feed_recall(feed);
    dormant_wake(feed);
    selector_deinit(&feed->selector);
    feed->generation = (uint16_t)(reading->record.argument >> 16);
    feed->streak = 0;
    feed->reader = READER_IDLE;
    return selector_init(&feed->selector, reading->bytes + sizeof reading->record,
                         reading->size - sizeof reading->record)
               ? NULL
               : "a malformed selector";
}

static const char *read_want(const struct reading *reading, struct feed *feed) {
    feed_reap(feed);
    feed->client->run = 0;
    feed->reader = READER_WAITS | READER_JUST_ASKED | READER_EXPECTED;
    feed_join_line(feed);
    queue_mark_dirty(feed->queue);
    if (!(reading->record.flags & IPCRT_LAST_CALL))
        return NULL;
    PUSH(feed->last_calls, reading->serial);
    this_pass.last_call = true;
    return feed->last_calls.count > IPCRT_MAX_STAGED ? "too many last calls" : NULL;
}

COLD static const char *read_feed_record(const struct reading *reading) {
    struct feed *feed = SLOT(reading->client->feeds, reading->record.argument & 0xffff);
    if (feed)
        return (reading->record.kind == IPCRT_WANT ? read_want : read_select)(reading, feed);
    if (reading->record.flags & IPCRT_LAST_CALL) /* the feed was closed, as the app is being told */
        client_status(reading->client, reading->serial, IPCRT_AGAIN);
    return NULL;
}

static const char *read_finish(const struct reading *reading) {
    struct feed *feed = SLOT(reading->client->feeds, reading->record.argument & 0xffff);
    if (feed)
        ipcrt_task_finish(feed->queue, feed);
    return NULL;
}

COLD static const char *read_cancel(const struct reading *reading) {
    uint64_t serial;
    if (!read_word(reading, &serial))
        return "a short cancel";
    struct pending_send *pending = pending_find(reading->client, serial);
    if (pending)
        pending_cancel(pending);
    return NULL;
}

static bool lane_reap(struct client *client) {
    bool any = false;
    EACH (struct feed, feed, &client->offering, in_client_offering) {
        any |= feed_reap(feed);
    }
    return any;
}

static const char *read_record(const struct reading *reading) {
    struct client *client = reading->client;
    switch (reading->record.kind) {
    case IPCRT_SEND:
        return read_send(reading);
    case IPCRT_ACK:
    case IPCRT_NACK:
    case IPCRT_DEAD_LETTER:
        return read_ack(reading);
    case IPCRT_WANT:
    case IPCRT_SELECT:
        return read_feed_record(reading);
    case IPCRT_FINISH:
        return read_finish(reading);
    case IPCRT_CANCEL:
        return read_cancel(reading);
    case IPCRT_COMMIT:
    case IPCRT_UNSTAGE: {
        struct pending_send *pending = staged_send(client);
        client->staged = NULL;
        if (reading->record.kind == IPCRT_COMMIT)
            admission_submit(pending, reading->serial, false);
        else
            pending_finish(pending, 0);
        return NULL;
    }
    case IPCRT_FLUSH:
        lane_reap(client);
        journal_flush(&client->party, reading->serial);
        return NULL;
    case IPCRT_RELEASE:
        lease_close(client, reading->record.argument, reading->record.flags & IPCRT_PIN);
        return NULL;
    case IPCRT_PADDING:
        return NULL;
    default:
        return "an unknown kind of record";
    }
}

HOT static const char *lane_read_records(struct client *client, uint64_t max_bytes) {
    struct ipcrt_ring *out = &client->out;
    if (out->head - out->tail > out->capacity || LOAD(client->lanes->magic) != IPCRT_MAGIC)
        return "an overwritten lane header";
    struct reading reading = {.client = client};
    for (uint64_t start = out->tail; out->tail != out->head && out->tail - start < max_bytes;) {
        reading.serial = out->tail;
        reading.bytes = ipcrt_ring_at(out, out->tail);
        reading.size = ipcrt_ring_peek(out, out->tail, &reading.record);
        const char *error = reading.size ? read_record(&reading) : "a record of impossible length";
        if (UNLIKELY(error || client->broken))
            return error;
        out->tail += reading.size;
    }
    return NULL;
}

bool lane_read(struct client *client, uint64_t max_bytes) {
    if (UNLIKELY(client->broken))
        return false;
    /* Reading the head first means that every take before those records is seen. */
    client->out.head = OBSERVE(client->lanes->out_head); /* pairs with ipcrt_connection_publish */
    bool reaped = lane_reap(client);
    if (client->out.head == client->out.tail)
        return reaped;
    /* An app can be waiting for room only when it has used most of it. */
    if (client->out.head - client->out.tail > client->out.capacity / 4)
        client_signal(client);
    const char *error = lane_read_records(client, max_bytes);
    if (error)
        client_break(client, error);
    RELEASE(client->lanes->out_tail, client->out.tail); /* pairs with ipcrt_connection_append */
    return true;
}
