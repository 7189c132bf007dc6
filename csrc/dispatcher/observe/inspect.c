/* Python's view of single messages: browsing, and finding the one that a request names. */
#include "../app/app.h"
#include "../link/link.h"
#include "../store/store.h"

/* In place of GRACE_NS, for a reader that is fetching the payload of an offer. */
#define FETCH_GRACE_NS SECONDS

static void describe(struct entry *entry, struct ipcrt_message *message) {
    struct ipcrt_offer offer = {0};
    feed_describe_entry(entry, &offer);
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
        .arena = feed_shows_arena(entry) ? entry->body->arena->number : 0,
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
                           size_t max) {
    size_t count = 0;
    uint64_t hash = hash_mix(selector->header.id_prefix, selector->header.id_serial);
    for (struct entry *entry = pool_bucket(queue, BY_ID, hash); entry && count < max;
         entry = entry_or_null(entry->links[BY_ID].next))
        if (entry->order > after->order && browse_shows(selector, entry))
            describe(entry, &found[count++]);
    return count;
}

static size_t browse_in_order(struct queue *queue, const struct selector *selector,
                              const struct ipcrt_message *after, struct ipcrt_message *found,
                              size_t max) {
    size_t count = 0;
    struct entry *entry = browse_resume(queue, after);
    for (unsigned priority = after->priority; count < max && (entry || priority);) {
        if (entry && browse_shows(selector, entry))
            describe(entry, &found[count++]);
        entry = entry_or_null(entry ? entry->links[BY_POOL].next : queue->pool.first[--priority]);
    }
    return count;
}

long ipcrt_browse(struct queue *queue, const void *selector_bytes, size_t selector_size,
                  const struct ipcrt_message *after, struct ipcrt_message *found, size_t max) {
    struct selector selector;
    if (after->priority >= IPCRT_PRIORITIES ||
        !selector_init(&selector, selector_bytes, selector_size))
        return -1;
    size_t count = (selector.header.flags & IPCRT_BY_ID ? browse_by_id : browse_in_order)(
        queue, &selector, after, found, max);
    selector_deinit(&selector);
    return (long)count;
}

static struct entry *identify(handle self, uint64_t serial) {
    struct entry *entry = entry_find(self);
    return entry && entry->serial == serial ? entry : NULL;
}

bool ipcrt_describe_offer(struct feed *feed, uint32_t self, uint64_t serial,
                          struct ipcrt_message *message) {
    struct entry *entry = identify(self, serial);
    if (!entry || entry->state != OFFERED || entry->feed != feed)
        return false;
    if (feed->grace_until_ns)
        feed->grace_until_ns = clocks.now_ns + FETCH_GRACE_NS;
    describe(entry, message);
    return true;
}

bool ipcrt_describe_dead(struct client *client, uint32_t self, uint64_t serial,
                         struct ipcrt_message *message) {
    struct entry *entry = identify(self, serial);
    if (!entry || entry->flow->queue != all_queues.dead || entry->flags & (ACK_STAGED | STORING))
        return false;
    if (!entry_reclaim(entry) && (entry->state != HELD || entry->holder != &client->party))
        return false;
    describe(entry, message);
    return true;
}

bool ipcrt_spool_describe(struct spool *spool, unsigned priority, uint64_t number,
                          struct ipcrt_message *message) {
    struct entry *entry = spool_find(spool, priority, number);
    if (entry)
        describe(entry, message);
    return entry;
}

bool ipcrt_peek(struct queue *queue, struct ipcrt_message *message) {
    struct entry *entry = pool_first_ready(&queue->pool, ALL_PRIORITIES);
    if (!entry || entry->flags & STORING)
        return false;
    if (!entry->body)
        pack_load(entry);
    describe(entry, message);
    return entry->body;
}

void ipcrt_consume(uint32_t self) { entry_consume(entry_at(self)); }
