/* Spools: a transmission queue's entries by sender and address, and packing them for a link.
 *
 * A packed entry is HELD by the link client, and `deliveries` counts its transmissions that may
 * have got through. While that is not 0, only the destination's verdict can end it. No selector
 * reads a transmission queue, so spools borrow the chain BY_CORRELATION. */
#include "../store/store.h"
#include "link.h"
#include "wire.h"

#define IN_SPOOL BY_CORRELATION

struct spool {
    struct table_node node;
    struct queue *queue;
    handle first[IPCRT_PRIORITIES];
    uint32_t references;
    uint16_t dirty; /* a bit for each priority */
    struct list in_dirty;
    char key[]; /* the sender, the address and the queue's name */
};

static struct table spools;
static struct list dirty_spools = {&dirty_spools, &dirty_spools};

void spool_attach(struct flow *flow) {
    char key[IPCRT_MAX_ORIGIN + 2 * IPCRT_MAX_NAME], *end = key;
    end = stpcpy(end, flow->origin->sender) + 1;
    end = stpcpy(end, origin_field(flow->origin, IPCRT_TO_FIELD)) + 1;
    size_t size = (size_t)(stpcpy(end, flow->queue->name) + 1 - key);
    struct spool *spool = TABLE_FIND(struct spool, &spools, key, size);
    if (!spool) {
        spool = must(calloc(1, sizeof *spool + size));
        table_add(&spools, &spool->node, memcpy(spool->key, key, size), size);
    }
    spool->queue = flow->queue;
    spool->references++;
    flow->spool = spool;
    flow->epoch = strtoull(origin_field(flow->origin, IPCRT_EPOCH_FIELD), NULL, 16);
}

void ipcrt_spool_release(struct spool *spool) {
    if (--spool->references)
        return;
    table_remove(&spools, &spool->node);
    list_remove(&spool->in_dirty);
    free(spool);
}

void spool_detach(struct flow *flow) { ipcrt_spool_release(flow->spool); }

void spool_mark_dirty(struct entry *entry) {
    struct spool *spool = entry->flow->spool;
    if (spool->dirty >> entry->priority & 1)
        return;
    if (list_empty(&dirty_spools))
        NOTIFY(.kind = IPCRT_SPOOLED);
    spool->dirty |= 1u << entry->priority;
    list_add(&dirty_spools, &spool->in_dirty);
}

/* The link is waiting for the first entry of a spool, if only its commit holds it up. */
bool spool_wants_victim(const struct entry *entry) {
    return entry->flags & STORING && entry->flow->spool->first[entry->priority] == entry->self;
}

/* Once a deferred victim is committed, the link has GRACE_NS to pack it. */
uint64_t spool_victim_deadline_ns(struct entry *entry) {
    if (!entry->wanted_ns && !(entry->flags & STORING))
        entry->wanted_ns = clocks.now_ns + GRACE_NS;
    return entry->wanted_ns ? entry->wanted_ns : NEVER;
}

void spool_link(struct entry *entry) {
    chain_append(&entry->flow->spool->first[entry->priority], entry, IN_SPOOL);
    if (!(entry->flags & IPCRT_PERSISTENT) || entry->pack)
        spool_mark_dirty(entry);
}

void spool_unlink(struct entry *entry) {
    chain_remove(&entry->flow->spool->first[entry->priority], entry, IN_SPOOL);
}

struct spool *ipcrt_spool_next_dirty(unsigned *priority) {
    struct spool *spool = FIRST(&dirty_spools, struct spool, in_dirty);
    if (!spool)
        return NULL;
    *priority = top_priority(spool->dirty);
    if (!(spool->dirty ^= 1u << *priority))
        list_remove(&spool->in_dirty);
    return spool;
}

const char *ipcrt_spool_retain(struct spool *spool, size_t *key_size) {
    spool->references++;
    *key_size = spool->node.key_size;
    return spool->key;
}

bool ipcrt_spool_is_empty(const struct spool *spool, unsigned priority) {
    return !spool->first[priority];
}

static struct entry *spool_next(const struct entry *entry) {
    return entry_or_null(entry->links[IN_SPOOL].next);
}

/* The first entry numbered above `after`, which `hint` may be the handle of. */
static struct entry *spool_seek(struct spool *spool, unsigned priority, uint64_t after,
                                handle hint) {
    struct entry *entry = entry_find(hint);
    if (!entry || entry->order != after || entry->flow->spool != spool ||
        entry->priority != priority)
        entry = entry_or_null(spool->first[priority]);
    while (entry && entry->order <= after)
        entry = spool_next(entry);
    return entry;
}

static bool is_in_doubt(const struct entry *entry) {
    return entry->state == HELD && entry->deliveries;
}

static void give_up(struct entry *entry, unsigned outcome) {
    entry->deliveries = 0;
    if (outcome == IPCRT_EXPIRED)
        entry_expire(entry);
    else
        entry_dead_letter(entry, outcome);
}

/* IPCRT_BATCH_ORIGINS if the batch has no room for one more. */
static unsigned packed_origin(struct ipcrt_packed *packed, struct origin *origin) {
    for (unsigned i = packed->origin_count; i--;)
        if (packed->origins[i] == origin)
            return i;
    if (packed->origin_count == IPCRT_BATCH_ORIGINS)
        return IPCRT_BATCH_ORIGINS;
    packed->origins[packed->origin_count] = origin;
    return packed->origin_count++;
}

static void pack_record(struct entry *entry, unsigned origin, char *records,
                        struct ipcrt_packed *packed) {
    struct wire_record record = {
        .number = entry->order,
        .serial = entry->serial,
        .created_ns = entry->created_ns,
        .lifetime_ns =
            entry->expires_ns ? MAX(entry->expires_ns, clocks.now_ns + 1) - clocks.now_ns : 0,
        .shape = entry->shape,
        .origin = (uint8_t)origin,
        .flags = (entry->flags & IPCRT_PERSISTENT ? WIRE_PERSISTENT : 0) |
                 (entry->flags & BY_DEFAULT ? WIRE_BY_DEFAULT : 0) |
                 (entry->flags & DISPOSABLE ? WIRE_TTL_FROM_TIMEOUT : 0) |
                 (entry->flags & IPCRT_CONFIRM_CONSUMED ? WIRE_CONFIRM_CONSUMED : 0)};
    memcpy(records + packed->size, &record, WIRE_RECORD_BYTES);
    packed->size += WIRE_RECORD_BYTES;
    if (!packed->large) {
        memcpy(records + packed->size, entry->body->data, entry->body->size);
        packed->size += entry->body->size;
    }
    if (entry->state != HELD)
        pool_hold(entry, &link_client.party);
    entry->deliveries += entry->deliveries < UINT16_MAX;
    packed->first = packed->count++ ? packed->first : entry->order;
    packed->last = entry->order;
    packed->last_handle = entry->self;
    packed->epoch = entry->flow->epoch;
    packed->urgent |= (entry->flags & IPCRT_CONFIRM_ARRIVED) != 0;
}

HOT bool ipcrt_spool_pack(struct spool *spool, unsigned priority, uint64_t after, uint64_t epoch,
                          char *records, size_t budget, struct ipcrt_packed *packed) {
    struct entry *entry = spool_seek(spool, priority, after, packed->last_handle), *next;
    *packed = (struct ipcrt_packed){.epoch = epoch, .last_handle = packed->last_handle};
    for (; entry && !(entry->flags & STORING) && !packed->large; entry = next) {
        next = spool_next(entry);
        entry_prefetch(entry_ahead(entry, 8));
        if (UNLIKELY(entry_overdue(entry)) && !is_in_doubt(entry)) {
            give_up(entry, IPCRT_EXPIRED);
            continue;
        }
        bool fits = packed->size + WIRE_RECORD_BYTES + entry_size(entry) <= budget;
        if ((packed->epoch && packed->epoch != entry->flow->epoch) || (!fits && packed->count))
            break;
        if (fits && !entry->body) {
            pack_load(entry);
            break;
        }
        unsigned origin = packed_origin(packed, entry->flow->origin);
        if (origin == IPCRT_BATCH_ORIGINS)
            break;
        packed->large = fits ? 0 : entry_size(entry);
        pack_record(entry, origin, records, packed);
    }
    packed->more = entry;
    return packed->count;
}

struct entry *spool_find(struct spool *spool, unsigned priority, uint64_t number) {
    struct entry *entry = spool_seek(spool, priority, number - 1, 0);
    return entry && entry->order == number ? entry : NULL;
}

HOT bool ipcrt_spool_ack(struct spool *spool, unsigned priority, uint64_t epoch, uint64_t through,
                         const struct ipcrt_refused *refused, size_t refused_count) {
    bool durable = false;
    const struct ipcrt_refused *end = refused + refused_count;
    for (struct entry *entry; (entry = entry_or_null(spool->first[priority])) &&
                              entry->state == HELD && entry->order <= through &&
                              entry->flow->epoch == epoch;) {
        entry_prefetch(entry_ahead(entry, 8));
        durable |= entry->flags & IPCRT_PERSISTENT;
        while (refused < end && refused->last < entry->order)
            refused++;
        if (refused < end && refused->first <= entry->order) {
            give_up(entry, refused->outcome);
            continue;
        }
        if (entry->flags & IPCRT_CONFIRM_CONSUMED) /* that answer is the destination's to give */
            entry->flags &= ~(CONFIRMS | IPCRT_CONFIRM_BY_MESSAGE);
        spool->queue->counters->taken++;
        TRACE(entry, IPCRT_TRACE_FORWARDED, 0, NULL);
        entry_discard(entry, IPCRT_CONFIRMED);
    }
    return durable;
}

bool ipcrt_spool_bounce(struct spool *spool, unsigned priority, uint64_t first, uint64_t last,
                        const char *const *forbidden, size_t forbidden_count) {
    bool any_dead = false;
    for (struct entry *entry = spool_seek(spool, priority, first - (first > 0), 0), *next;
         entry && entry->order <= last && entry->state == HELD; entry = next) {
        next = spool_next(entry);
        entry->deliveries -= entry->deliveries && entry->deliveries < UINT16_MAX;
        for (size_t i = 0; i < forbidden_count && !entry->deliveries; i++)
            if (!strcmp(forbidden[i], entry->flow->origin->type)) {
                give_up(entry, IPCRT_NO_ROUTE);
                any_dead = true;
                break;
            }
    }
    return any_dead;
}

/* Numbers are wall times too, which tells how long an entry has been in its queue. */
void ipcrt_queue_give_up(struct queue *queue, unsigned outcome, uint64_t age_ns) {
    uint64_t newest = age_ns ? clocks.wall_ns - MIN(age_ns, clocks.wall_ns) : NEVER;
    for (unsigned priority = 0; priority < IPCRT_PRIORITIES; priority++)
        for (struct entry *entry = entry_or_null(queue->pool.first[priority]), *next;
             entry && entry->order <= newest; entry = next) {
            next = entry_or_null(entry->links[BY_POOL].next);
            if (!is_in_doubt(entry))
                give_up(entry, outcome);
        }
}

void ipcrt_queue_doubt(struct queue *queue, uint64_t through) {
    EACH_IN_POOL (entry, queue)
        if ((entry->deliveries = entry->order <= through))
            pool_hold(entry, &link_client.party);
}

uint64_t ipcrt_last_number(void) { return all_queues.next_order - 1; }
