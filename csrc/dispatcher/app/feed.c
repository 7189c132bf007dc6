/* Feeds: offers in FIFOIn, and their recall.
 *
 * An offered entry is still in its queue. The app takes offers by moving the feed's cursor past
 * them with a compare-and-swap; the dispatcher takes back all that are left by moving it to the
 * head with another. The app copies an offer before it takes it, so the space is free at once. */
#include "app.h"

/* A smaller body is copied as it is taken, which costs less than a lease. */
#define MIN_LEASED_BYTES 32768u

struct feed *ipcrt_feed_open(struct client *client, unsigned slot, struct queue *queue) {
    assert(slot < IPCRT_FEEDS && !SLOT(client->feeds, slot));
    struct feed *feed = NEW(struct feed);
    feed->client = client;
    feed->queue = queue;
    feed->slot = (uint16_t)slot;
    feed->state = &client->lanes->feeds[slot];
    feed->ring = ipcrt_ring_in(client->lanes, slot);
    STORE(feed->state->cursor, 0);
    STORE(feed->state->head, 0);
    STORE(feed->state->delegated, queue->tasks.delegated);
    SET_SLOT(client->feeds, slot, feed);
    queue->counters->consumers++;
    return feed;
}

void ipcrt_feed_close(struct feed *feed) {
    feed_recall(feed);
    for (size_t i = 0; i < feed->last_calls.count; i++)
        client_status(feed->client, feed->last_calls.at[i], IPCRT_AGAIN);
    list_remove(&feed->in_line);
    list_remove(&feed->in_bucket);
    feed->client->feeds.at[feed->slot] = NULL;
    feed->queue->counters->consumers--;
    selector_deinit(&feed->selector);
    free(feed->last_calls.at);
    free(feed->offers);
    free(feed);
}

static struct offered *feed_slot(const struct feed *feed, uint32_t index) {
    return &feed->offers[(feed->first + index) & (feed->capacity - 1)];
}

struct entry *feed_offered(const struct feed *feed, uint32_t index) {
    return entry_at(feed_slot(feed, index)->entry);
}

COLD static void feed_grow(struct feed *feed) {
    uint32_t capacity = MAX(feed->capacity * 2, 4);
    struct offered *offers = must(malloc(capacity * sizeof *offers));
    for (uint32_t i = 0; i < feed->count; i++)
        offers[i] = *feed_slot(feed, i);
    free(feed->offers);
    feed->offers = offers;
    feed->capacity = capacity;
    feed->first = 0;
}

bool feed_shows_arena(const struct entry *entry) {
    const struct arena *arena = entry->body ? entry->body->arena : NULL;
    return arena && arena->audience && arena->audience == entry->flow->audience;
}

/* Whether the payload is small enough to ride in this feed's ring. */
bool feed_carries(const struct feed *feed, const struct entry *entry) {
    return entry_size(entry) <= feed->ring.capacity / 4;
}

void feed_describe_entry(const struct entry *entry, struct ipcrt_offer *offer) {
    offer->record = ipcrt_record(IPCRT_OFFER, entry->flags & IPCRT_PERSISTENT, entry->self, 0);
    offer->shape = entry->shape;
    offer->serial = entry->serial;
    offer->created_ns = entry->created_ns;
    offer->expires_ns = entry->expires_ns;
    offer->deliveries = entry->deliveries;
    offer->priority = entry->priority;
    offer->outcome = entry->outcome;
}

COLD static bool feed_introduce(struct feed *feed, const struct origin *origin, unsigned slot) {
    size_t size = sizeof(struct ipcrt_record) + origin->size;
    struct ipcrt_record *record = ipcrt_ring_append(&feed->ring, size, 0);
    if (!record)
        return false;
    *record = ipcrt_record(IPCRT_CONTEXT, 0, slot | (uint32_t)origin->size << 16, size);
    memcpy(record + 1, origin->bytes, origin->size);
    feed->contexts[slot] = origin->number;
    return true;
}

/* False if the ring is full. The app sees nothing until feed_publish. */
bool feed_offer(struct feed *feed, struct entry *entry) {
    const struct origin *origin = entry->flow->origin;
    unsigned context = origin->number % IPCRT_CONTEXTS;
    if (UNLIKELY(feed->contexts[context] != origin->number) &&
        !feed_introduce(feed, origin, context))
        return false;

    entry_prefetch(entry_ahead(entry, 16));
    WILL_READ(entry_ahead(entry, 8)->body);
    WILL_READ((const void *)((uintptr_t)entry_ahead(entry, 8)->body + 64));
    struct body *body = entry->body;
    uint8_t flags = feed_shows_arena(entry)             ? IPCRT_IN_ARENA
                    : body && feed_carries(feed, entry) ? 0
                                                        : IPCRT_ELSEWHERE;
    size_t size = flags ? sizeof(struct ipcrt_offer) : IPCRT_SHORT_OFFER + body->size;
    struct ipcrt_offer *offer = ipcrt_ring_append(&feed->ring, size, 0);
    if (!offer)
        return false;
    feed_describe_entry(entry, offer);
    uint32_t lease = 0;
    if (!flags) {
        memcpy((uint8_t *)offer + IPCRT_SHORT_OFFER, body->data, body->size);
    } else if (flags == IPCRT_IN_ARENA) {
        offer->arena = body->arena->number;
        offer->block = (uint32_t)((size_t)(body->data - body->arena->bytes) / IPCRT_BLOCK_UNIT);
        if (body->size >= MIN_LEASED_BYTES) {
            offer->lease = lease = lease_open(feed->client, body);
            flags |= IPCRT_LEASED;
        }
    }
    flags |= (entry->flags & IPCRT_PERSISTENT) | (feed->queue->settings.acks ? IPCRT_NEEDS_ACK : 0);
    flags |= feed->queue->kind.offer_flags;
    if (UNLIKELY(entry->returned))
        flags |= IPCRT_REDELIVERED | (entry->flags & SUSPECT ? IPCRT_SUSPECT : 0);
    offer->record = ipcrt_record(IPCRT_OFFER, flags, entry->self, size);
    offer->deliveries = entry->deliveries + 1;
    offer->generation = feed->generation;
    offer->context = (uint8_t)context;

    if (UNLIKELY(feed->count == feed->capacity))
        feed_grow(feed);
    *feed_slot(feed, feed->count++) = (struct offered){entry->self, lease, feed->ring.head};
    entry->state = OFFERED;
    entry->feed = feed;
    return true;
}

void feed_publish(struct feed *feed) {
    /* The head stops at the last offer, short of a context whose offer found no room. */
    RELEASE(feed->state->head,
            feed_slot(feed, feed->count - 1)->end); /* pairs with ipcrt_reader_peek */
    feed->offered_ns = clocks.now_ns;
    list_add(&feed->queue->readers.offering, &feed->in_offering);
    list_add(&feed->client->offering, &feed->in_client_offering);
    client_signal(feed->client);
    client_wake(feed->client);
}

static void feed_stop_offering(struct feed *feed) {
    list_remove(&feed->in_offering);
    list_remove(&feed->in_client_offering);
}

void feed_hand_over(struct entry *entry, struct client *taker) {
    struct queue *queue = entry->flow->queue;
    TRACE(entry, IPCRT_TRACE_DELIVERED, 0, taker->name);
    queue->counters->taken++;
    taker->party.counters->received++;
    if (UNLIKELY(entry->flags & SYNCHRONOUS)) {
        pending_handed_over(entry);
        entry_handed_over(entry);
    }
    if (entry_is_request(entry))
        request_open(entry, taker);
    if (!queue->settings.acks) {
        entry_consume(entry);
        return;
    }
    entry->deliveries += entry->deliveries < UINT16_MAX - 1;
    pool_hold(entry, &taker->party);
}

/* Accounts for what the app has taken. Returns whether there was any. */
HOT bool feed_reap(struct feed *feed) {
    uint64_t cursor = OBSERVE(feed->state->cursor); /* pairs with ipcrt_reader_take */
    if (cursor == feed->ring.tail || feed->client->broken)
        return false;
    if (!feed->count || cursor < feed->ring.tail ||
        cursor > feed_slot(feed, feed->count - 1)->end) {
        client_break(feed->client, "a cursor outside its offers");
        return false;
    }
    while (feed->count && feed_slot(feed, 0)->end <= cursor) {
        struct offered taken = *feed_slot(feed, 0);
        feed->ring.tail = taken.end;
        feed->first++;
        feed->count--;
        this_pass.moved += taken.lease && feed->count ? STREAM : 1;
        if (feed->count > 16) {
            entry_prefetch(feed_offered(feed, 16));
            WILL_WRITE(feed_offered(feed, 8)->body);
        }
        feed->streak += feed->streak < UINT16_MAX;
        feed->tasks++;
        feed_hand_over(entry_at(taken.entry), feed->client);
    }
    if (feed->ring.tail != cursor)
        client_break(feed->client, "a cursor in the middle of an offer");
    /* Of the calls that asked, any that still waits will ask again. */
    if (!(feed->reader & READER_JUST_ASKED))
        feed->reader = READER_IDLE;
    feed->grace_until_ns = 0;
    if (!feed->count)
        feed_stop_offering(feed);
    return true;
}

bool ipcrt_feed_offer_anew(struct feed *feed, uint32_t self) {
    const struct entry *entry = entry_at(self);
    if (!entry->body || !feed_carries(feed, entry))
        return false;
    feed_recall(feed);
    return true;
}

COLD void feed_recall(struct feed *feed) {
    uint64_t end = 0;
    while (feed->count) {
        uint64_t cursor = feed->ring.tail;
        end = feed_slot(feed, feed->count - 1)->end;
        /* Each failure is progress by the app, or a protocol error, so this ends. */
        if (CAS(feed->state->cursor, &cursor, end) || feed->client->broken)
            break;
        if (!feed_reap(feed))
            client_break(feed->client, "a cursor that went backwards");
    }
    if (!feed->count)
        return;
    while (feed->count) {
        struct offered recalled = *feed_slot(feed, --feed->count);
        if (recalled.lease)
            lease_close(feed->client, recalled.lease, false);
        pool_make_ready(entry_at(recalled.entry));
    }
    feed->ring.head = feed->ring.tail = end;
    memset(feed->contexts, 0, sizeof feed->contexts);
    feed_stop_offering(feed);
    client_signal(feed->client);
}

void on_offer_reclaimed(struct entry *entry) { feed_recall(entry->feed); }

void feeds_reap(struct queue *queue) {
    EACH (struct feed, feed, &queue->readers.offering, in_offering) {
        feed_reap(feed);
    }
}

void feed_join_line(struct feed *feed) {
    dormant_wake(feed);
    if (!list_linked(&feed->in_line))
        feed->turn = feed->queue->readers.turns++;
    list_add(&feed->queue->readers.line, &feed->in_line);
}
