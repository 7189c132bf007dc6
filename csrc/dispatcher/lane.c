/* Reading FIFOOut. Every byte is input: each header is copied, then checked. A handler returns
 * NULL, or the offence for which the client is disconnected. */
#include "model.h"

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

static struct entry *entry_from(const struct ipcrt_send *send, uint64_t serial,
                                const struct leg *leg, struct body *body) {
    struct entry *entry = entry_new(leg->flow, body);
    entry->serial = serial;
    entry->priority = send->priority & 15;
    entry->flags = (send->record.flags & FROM_SENDER) | (send->by_default ? BY_DEFAULT : 0) |
                   (send->ttl_from_timeout ? DISPOSABLE : 0);
    if (UNLIKELY(entry->flags & IPCRT_PERSISTENT) &&
        !(send->by_default ? leg->persistent : leg->flow->queue->settings.standing))
        entry->flags &= ~IPCRT_PERSISTENT; /* subscribers differ */
    entry->expires_ns = MIN(send->expires_ns, LONGEST_DELAY_NS);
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
    core.moved += 1 + (route->client->run > 3 ? body->size / 4096 : 0);
    if (UNLIKELY(persistent) && journal_refuses()) {
        client_status(route->client, reading->serial, IPCRT_NOT_STORED);
        return NULL;
    }
    for (size_t i = 0; i < route->leg_count; i++) {
        struct entry *entry = entry_from(send, reading->serial, &route->legs[i], body);
        entry_admit(entry);
        if (UNLIKELY(persistent))
            journal_put(entry);
        else
            entry_arrive(entry);
    }
    route->client->counters->sent++;
    route->in_doubt = persistent ? 0 : reading->serial + 1;
    if (UNLIKELY(persistent))
        journal_confirm(route->client, reading->serial, false);
    return NULL;
}

static struct parcel *staged_parcel(struct client *client) {
    return client->staged ? client->staged : (client->staged = parcel_new(client));
}

static const char *check_staged(const struct parcel *parcel) {
    return parcel->items.count + parcel->acks.count > IPCRT_MAX_STAGED ? "too much staged" : NULL;
}

/* In place of a key, a carrier gives the message's serial, time of creation and deliveries. */
static void entry_take_identity(struct entry *entry, const uint8_t *bytes) {
    uint64_t identity[2];
    ipcrt_snapshot(identity, bytes, sizeof identity);
    entry->ticket = entry->serial;
    entry->serial = identity[0];
    entry->created_ns = (identity[1] >> 16) * MILLISECONDS;
    entry->deliveries = MIN((uint16_t)identity[1], UINT16_MAX - 1);
    entry->flags = IPCRT_CONFIRM_CONSUMED;
}

static void entry_take_broker_identity(struct entry *entry, const uint8_t *bytes) {
    struct ipcrt_broker_identity identity;
    ipcrt_snapshot(&identity, bytes, sizeof identity);
    entry->ticket = entry->serial;
    entry->serial = identity.serial;
    entry->created_ns = identity.created_ns;
    entry->deliveries = (uint16_t)MIN(identity.deliveries, UINT16_MAX - 1);
    entry->flags = IPCRT_CONFIRM_CONSUMED;
}

static size_t send_key_size(const struct ipcrt_send *send) {
    return send->record.flags & IPCRT_KEYED ? IPCRT_KEY_BYTES : 0;
}

/* `refusal` is a status that is already certain, or 0. */
COLD static const char *send_in_parcel(const struct reading *reading, const struct ipcrt_send *send,
                                       struct route *route, struct body *body, unsigned refusal) {
    struct client *client = reading->client;
    bool staged = send->record.flags & IPCRT_STAGED;
    struct parcel *parcel = staged ? staged_parcel(client) : parcel_new(client);
    if (!refusal && client->account->used > client->account->limit)
        refusal = IPCRT_OVER_QUOTA;
    if (refusal && !parcel->doomed) {
        parcel->doomed = (uint16_t)refusal;
        parcel->obstacle = IPCRT_NO_LIMIT | send->record.argument << 16;
    }
    for (size_t i = 0; !parcel->doomed && i < route->leg_count; i++) {
        struct item item = {.entry = entry_from(send, reading->serial, &route->legs[i], body),
                            .route = route};
        if (send->record.flags & IPCRT_KEYED && item.entry->flow->queue->settings.replicated)
            entry_take_identity(item.entry, reading->bytes + sizeof *send);
        if (send->from_broker && item.entry->flow->queue->settings.replicated)
            entry_take_broker_identity(item.entry,
                                       reading->bytes + sizeof *send + send_key_size(send));
        item.keyed = send->record.flags & IPCRT_KEYED && item.entry->flags & IPCRT_PERSISTENT;
        if (item.keyed) {
            memcpy(item.key, reading->bytes + sizeof *send, sizeof item.key);
            item.key[0] ^= route->legs[i].key_salt[0];
            item.key[1] ^= route->legs[i].key_salt[1];
        }
        PUSH(parcel->items, item);
    }
    if (staged)
        return check_staged(parcel);
    parcel_submit(parcel, reading->serial);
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
    const char *offence = LIKELY(credited && !refusal)
                              ? send_on_credit(reading, &send, route, body)
                              : send_in_parcel(reading, &send, route, body, refusal);
    if (body)
        body_release(body);
    return offence;
}

static const char *read_settlement(const struct reading *reading) {
    struct client *client = reading->client;
    struct entry *entry = entry_find(reading->record.argument);
    if (entry && entry->state == OFFERED && entry->feed->client == client)
        feed_reap(entry->feed);
    if (!entry || entry->state != HELD || entry->holder != client || entry->flags & PLEDGED)
        return "an ack for a message that it does not hold";
    if (reading->record.kind == IPCRT_ACK && reading->record.flags & IPCRT_STAGED) {
        entry->flags |= PLEDGED;
        PUSH(staged_parcel(client)->acks, entry);
        return check_staged(client->staged);
    }
    if (entry->flags & IPCRT_PERSISTENT)
        journal_acked(client);
    if (reading->record.flags & IPCRT_SUSPECT)
        entry->flags |= SUSPECT;
    uint64_t delay_ns;
    if (reading->record.kind == IPCRT_ACK)
        entry_consume(entry);
    else if (reading->record.kind == IPCRT_DEAD_LETTER && entry->flow->queue->settings.outgoing)
        entry_bury(entry, IPCRT_TOO_LARGE);
    else if (reading->record.flags & IPCRT_UNUSED)
        entry_return(entry, false, 0);
    else if (read_word(reading, &delay_ns))
        entry_return(entry, true, MIN(delay_ns, LONGEST_DELAY_NS));
    else
        entry_return(entry, true, BACKING_OFF);
    return NULL;
}

static const char *read_select(const struct reading *reading, struct feed *feed) {
    feed_recall(feed);
    dormant_rouse(feed);
    selector_deinit(&feed->selector);
    feed->generation = (uint16_t)(reading->record.argument >> 16);
    feed->streak = 0;
    feed->asking = feed->hopeful = feed->poked = false;
    return selector_init(&feed->selector, reading->bytes + sizeof reading->record,
                         reading->size - sizeof reading->record)
               ? NULL
               : "a malformed selector";
}

static const char *read_want(const struct reading *reading, struct feed *feed) {
    feed_reap(feed);
    feed->client->run = 0;
    feed->asking = feed->poked = feed->hopeful = true;
    feed_join_line(feed);
    queue_stir(feed->queue);
    if (!(reading->record.flags & IPCRT_LAST_CALL))
        return NULL;
    PUSH(feed->last_calls, reading->serial);
    core.last_call = true;
    return feed->last_calls.count > IPCRT_MAX_STAGED ? "too many last calls" : NULL;
}

COLD static const char *read_feed_record(const struct reading *reading) {
    struct feed *feed = SLOT(reading->client->feeds, reading->record.argument & 0xffff);
    if (feed)
        return (reading->record.kind == IPCRT_WANT ? read_want : read_select)(reading, feed);
    if (reading->record.flags & IPCRT_LAST_CALL) /* it was closed, as the app is being told */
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
    struct parcel *parcel = parcel_find(reading->client, serial);
    if (parcel)
        parcel_cancel(parcel);
    return NULL;
}

static bool lane_reap(struct client *client) {
    bool any = false;
    EACH (struct feed, feed, &client->stocked, in_client_stocked) {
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
        return read_settlement(reading);
    case IPCRT_WANT:
    case IPCRT_SELECT:
        return read_feed_record(reading);
    case IPCRT_FINISH:
        return read_finish(reading);
    case IPCRT_CANCEL:
        return read_cancel(reading);
    case IPCRT_COMMIT:
    case IPCRT_UNSTAGE: {
        struct parcel *parcel = staged_parcel(client);
        client->staged = NULL;
        if (reading->record.kind == IPCRT_COMMIT)
            parcel_submit(parcel, reading->serial);
        else
            parcel_finish(parcel, 0);
        return NULL;
    }
    case IPCRT_FLUSH:
        lane_reap(client);
        journal_flush(client, reading->serial);
        return NULL;
    case IPCRT_RELEASE:
        loan_close(client, reading->record.argument, reading->record.flags & IPCRT_PIN);
        return NULL;
    case IPCRT_PADDING:
        return NULL;
    default:
        return "an unknown kind of record";
    }
}

HOT static const char *lane_read_records(struct client *client, uint64_t most_bytes) {
    struct ipcrt_ring *out = &client->out;
    if (out->head - out->tail > out->capacity || LOAD(client->lanes->magic) != IPCRT_MAGIC)
        return "an overwritten lane header";
    struct reading reading = {.client = client};
    for (uint64_t start = out->tail; out->tail != out->head && out->tail - start < most_bytes;) {
        reading.serial = out->tail;
        reading.bytes = ipcrt_ring_at(out, out->tail);
        reading.size = ipcrt_ring_peek(out, out->tail, &reading.record);
        const char *offence =
            reading.size ? read_record(&reading) : "a record of impossible length";
        if (UNLIKELY(offence || client->broken))
            return offence;
        out->tail += reading.size;
    }
    return NULL;
}

bool lane_read(struct client *client, uint64_t most_bytes) {
    if (UNLIKELY(client->broken))
        return false;
    /* Reading the head first means that every take before those records is seen. */
    client->out.head = OBSERVE(client->lanes->out_head); /* pairs with ipcrt_session_publish */
    bool reaped = lane_reap(client);
    if (client->out.head == client->out.tail)
        return reaped;
    /* An app can be waiting for room only when it has used most of it. */
    if (client->out.head - client->out.tail > client->out.capacity / 4)
        client_signal(client);
    const char *offence = lane_read_records(client, most_bytes);
    if (offence)
        client_break(client, offence);
    RELEASE(client->lanes->out_tail, client->out.tail); /* pairs with session_append */
    return true;
}
