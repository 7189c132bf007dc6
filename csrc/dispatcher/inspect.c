/* Python's view of single messages: browsing, fetching, retrying, and the runtime's own sends. */
#include "model.h"

/* In place of GRACE_NS, for a reader that is fetching the payload of an offer. */
#define FETCH_GRACE_NS SECONDS

void entry_describe(struct entry *entry, struct ipcrt_message *message) {
    struct ipcrt_offer offer = {0};
    offer_describe(entry, &offer);
    *message = (struct ipcrt_message){
        .origin = entry->flow->origin,
        .body = entry->body,
        .serial = entry->serial,
        .order = entry->order,
        .size = entry_size(entry),
        .pack = entry->pack ? pack_id(entry) : 0,
        .handle = entry->self,
        .priority = entry->priority,
        .pack_slot = entry->pack_slot,
        .arena = entry_shares_arena(entry) ? entry->body->arena->number : 0,
        .persistent = entry->flags & IPCRT_PERSISTENT,
        .unchecked = entry->outcome == IPCRT_CORRUPT,
    };
    memcpy(message->offer, &offer, sizeof offer);
}

/* The first entry of `after`'s priority that arrived later than it. */
static struct entry *browse_resume(struct queue *queue, const struct ipcrt_message *after) {
    struct entry *entry = entry_find(after->handle);
    if (!entry || entry->order != after->order || entry->flow->queue != queue ||
        entry->priority != after->priority)
        entry = entry_or_null(queue->pool.first[after->priority]);
    while (entry && entry->order <= after->order)
        entry = entry_or_null(entry->links[BY_POOL].next);
    return entry;
}

static bool browse_shows(const struct selector *selector, const struct entry *entry) {
    return entry->state != HELD && !(entry->flags & (STORING | VICTIM)) && !entry_overdue(entry) &&
           selector_matches(selector, entry);
}

static size_t browse_by_id(struct queue *queue, const struct selector *selector,
                           const struct ipcrt_message *after, struct ipcrt_message *found,
                           size_t most) {
    size_t count = 0;
    uint64_t hash = hash_mix(selector->header.id_prefix, selector->header.id_serial);
    for (struct entry *entry = pool_bucket(queue, BY_ID, hash); entry && count < most;
         entry = entry_or_null(entry->links[BY_ID].next))
        if (entry->order > after->order && browse_shows(selector, entry))
            entry_describe(entry, &found[count++]);
    return count;
}

static size_t browse_in_order(struct queue *queue, const struct selector *selector,
                              const struct ipcrt_message *after, struct ipcrt_message *found,
                              size_t most) {
    size_t count = 0;
    struct entry *entry = browse_resume(queue, after);
    for (unsigned priority = after->priority; count < most && (entry || priority);) {
        if (entry && browse_shows(selector, entry))
            entry_describe(entry, &found[count++]);
        entry = entry_or_null(entry ? entry->links[BY_POOL].next : queue->pool.first[--priority]);
    }
    return count;
}

long ipcrt_browse(struct queue *queue, const void *selector_bytes, size_t selector_size,
                  const struct ipcrt_message *after, struct ipcrt_message *found, size_t most) {
    struct selector selector;
    if (after->priority >= IPCRT_PRIORITIES ||
        !selector_init(&selector, selector_bytes, selector_size))
        return -1;
    size_t count = (selector.header.flags & IPCRT_BY_ID ? browse_by_id : browse_in_order)(
        queue, &selector, after, found, most);
    selector_deinit(&selector);
    return (long)count;
}

static struct entry *entry_identify(handle self, uint64_t serial) {
    struct entry *entry = entry_find(self);
    return entry && entry->serial == serial ? entry : NULL;
}

bool ipcrt_describe_offer(struct feed *feed, uint32_t self, uint64_t serial,
                          struct ipcrt_message *message) {
    struct entry *entry = entry_identify(self, serial);
    if (!entry || entry->state != OFFERED || entry->feed != feed)
        return false;
    if (feed->hand_over_ns)
        feed->hand_over_ns = core.now_ns + FETCH_GRACE_NS;
    entry_describe(entry, message);
    return true;
}

bool ipcrt_describe_dead(struct client *client, uint32_t self, uint64_t serial,
                         struct ipcrt_message *message) {
    struct entry *entry = entry_identify(self, serial);
    if (!entry || entry->flow->queue != core.dead || entry->flags & (PLEDGED | STORING))
        return false;
    if (!entry_reclaim(entry) && (entry->state != HELD || entry->holder != client))
        return false;
    entry_describe(entry, message);
    return true;
}

static bool queue_has_room(struct queue *queue, struct origin *origin, struct ipcrt_shape shape) {
    credit_recall_queue(queue);
    struct entry probe = {.flow = flow_acquire(queue, origin), .shape = shape};
    struct item item = {.entry = &probe};
    struct parcel parcel = {.items = {&item, 1, 1}};
    bool room =
        flow_zero_limit(probe.flow) == IPCRT_NO_LIMIT && plan_make_room(&parcel, NULL) == FITS;
    flow_release(probe.flow);
    return room;
}

bool ipcrt_retry(uint32_t self, struct queue *queue, struct origin *origin) {
    struct entry *entry = entry_at(self);
    uint64_t order = entry->order;
    /* Making room reads other lanes, which can end or pledge this letter. */
    if (!queue_has_room(queue, origin, entry->shape) || entry->order != order ||
        entry->state == OUTSIDE || entry->flags & PLEDGED)
        return false;
    /* It is at risk again, and must be counted where it will later be discounted. */
    origin_adopt(origin, entry->flow->origin->client);
    pool_remove(entry);
    entry->outcome = 0;
    entry->flags &= ~DISPOSABLE;
    entry->expires_ns = 0;
    entry->deliveries = 0;
    entry_move(entry, queue, origin);
    return true;
}

void ipcrt_set_aside(uint32_t self, uint64_t order) {
    struct entry *entry = entry_find(self);
    if (entry && entry->order == order && entry->outcome != IPCRT_CORRUPT &&
        (entry->flow->spool || entry_reclaim(entry)))
        entry_set_aside(entry);
}

void ipcrt_inject(struct queue *queue, struct origin *origin, uint64_t serial, const char *payload,
                  uint32_t body_size, uint16_t headers_size, uint8_t correlation_size,
                  unsigned durability, unsigned outcome) {
    struct ipcrt_shape shape = {body_size, headers_size, correlation_size, IPCRT_BYTES};
    uint8_t *bytes;
    struct body *body = body_new(ipcrt_shape_size(shape), NULL, &bytes);
    memcpy(bytes, payload, body->size);
    struct flow *flow = flow_acquire(queue, origin);
    struct entry *entry = entry_new(flow, body);
    flow_release(flow);
    entry->serial = serial;
    entry->priority = 4;
    entry->flags = durability && queue->settings.standing ? IPCRT_PERSISTENT : 0;
    entry->flags |= BY_DEFAULT;
    entry_set_shape(entry, shape);
    entry->outcome = outcome & 15;
    entry->expires_ns = outcome ? core.wall_ns : 0;
    entry_admit(entry);
    (durability ? journal_put : entry_arrive)(entry);
    if (durability == IPCRT_DURABLE)
        journal_owe(entry);
}

bool ipcrt_peek(struct queue *queue, struct ipcrt_message *message) {
    struct entry *entry = pool_first_ready(&queue->pool, ALL_PRIORITIES);
    if (!entry || entry->flags & STORING)
        return false;
    if (!entry->body)
        pack_load(entry);
    entry_describe(entry, message);
    return entry->body;
}

void ipcrt_consume(uint32_t self) { entry_consume(entry_at(self)); }
