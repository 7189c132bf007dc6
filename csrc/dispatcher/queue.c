/* Making, changing and ending queues. A deleted queue lingers, nameless, until the messages that
 * consumers hold from it are settled. */
#include "model.h"

#define MAX_OVER_SIZE 100000u

static struct ipcrt_queue_counters counters_of_deleted;

struct queue *ipcrt_queue_create(uint64_t number, const char *name,
                                 struct ipcrt_queue_counters *counters) {
    struct queue *queue = must(calloc(1, sizeof *queue + strlen(name) + 1));
    strcpy(queue->name, name);
    queue->number = number;
    queue->counters = counters;
    queue->references = queue->counted_kinds = 1;
    queue->pool.sender = queue->pool.type = "";
    for (enum chain kind = 0; kind < GROUP_KINDS; kind++)
        list_init(&queue->groups[kind]);
    list_add(&queue->groups[BY_POOL], &queue->pool.in_queue);
    list_init(&queue->credited);
    list_init(&queue->waiters);
    list_init(&queue->line);
    list_init(&queue->dormant);
    list_init(&queue->stocked);
    table_add(&core.queues, &queue->node, queue->name, strlen(name));
    if (!core.dead)
        core.dead = queue;
    return queue;
}

struct queue *ipcrt_queue_new(enum ipcrt_queue_kind kind, uint64_t number, const char *name,
                              struct ipcrt_queue_counters *counters) {
    struct queue *queue = ipcrt_queue_create(number, name, counters);
    queue->kind = kind;
    return queue;
}

static void settings_add_kind(struct ipcrt_queue_settings *settings, enum ipcrt_queue_kind kind) {
    settings->transmission |= kind == IPCRT_TRANSMISSION_QUEUE;
    settings->outgoing |= kind == IPCRT_OUTGOING_QUEUE;
    settings->replicated |= kind == IPCRT_REPLICATED_QUEUE;
    settings->eager |= kind == IPCRT_REPLIES_QUEUE;
    settings->ordered |= kind == IPCRT_TEMPORARY_QUEUE;
    settings->untraced |=
        kind == IPCRT_INBOUND_QUEUE || kind == IPCRT_OUTBOUND_QUEUE || kind == IPCRT_RECEIPTS_QUEUE;
    settings->standing |= settings->transmission || settings->outgoing || settings->replicated ||
                          kind == IPCRT_STANDING_QUEUE || kind == IPCRT_DEAD_QUEUE ||
                          kind == IPCRT_RECEIPTS_QUEUE;
}

static struct parcel *first_changed_waiter(struct queue *queue) {
    EACH (struct item, item, &queue->waiters, in_waiters) {
        if (item->parcel->synchronous != (flow_zero_limit(item->entry->flow) != IPCRT_NO_LIMIT))
            return item->parcel;
    }
    return NULL;
}

void ipcrt_queue_configure(struct queue *queue, const struct ipcrt_queue_settings *settings,
                           const struct ipcrt_limit *limits, size_t limit_count) {
    assert(limit_count > IPCRT_SIZE_LIMIT);
    credit_recall_queue(queue);
    queue->settings = *settings;
    settings_add_kind(&queue->settings, queue->kind);
    queue->settings.acks |= queue->settings.standing;
    queue->limits.count = 0;
    memcpy(EXTEND(queue->limits, limit_count), limits, limit_count * sizeof *limits);
    queue->drops = false;
    for (const struct ipcrt_limit *limit = limits; limit < limits + limit_count; limit++) {
        bool drops = limit->strategy >= IPCRT_DROP_OLDEST;
        queue->drops |= drops;
        if (*limit->sender || *limit->type)
            pool_count_groups(queue);
        if (drops && (*limit->sender || *limit->type || *limit->victim_type))
            pool_group(queue);
    }
    for (enum chain kind = 0; kind < GROUP_KINDS; kind++)
        EACH (struct group, group, &queue->groups[kind], in_queue) {
            group_choose_limits(queue, group);
        }
    /* A send that has become synchronous, or has stopped being so, starts over. */
    for (struct parcel *parcel; (parcel = first_changed_waiter(queue));)
        parcel_abort(parcel, IPCRT_AGAIN);
    queue_stir(queue);
}

/* Ends each stored entry, oldest first. */
static uint64_t queue_empty(struct queue *queue, void (*end)(struct entry *, unsigned),
                            unsigned outcome) {
    for (struct feed *feed; (feed = FIRST(&queue->stocked, struct feed, in_stocked));)
        feed_recall(feed);
    uint64_t count = 0;
    for (unsigned priority = 0; priority < IPCRT_PRIORITIES; priority++)
        for (handle at = queue->pool.first[priority]; at;) {
            struct entry *entry = entry_at(at);
            at = entry->links[BY_POOL].next;
            if (entry->flags & VICTIM) {
                entry_drop(entry);
            } else if (entry->state != HELD && !(entry->flags & SYNCHRONOUS)) {
                end(entry, outcome);
                count++;
            }
        }
    return count;
}

uint64_t ipcrt_queue_purge(struct queue *queue) {
    uint64_t count = queue_empty(queue, entry_throw_away, IPCRT_DELETED);
    queue->counters->dropped += count;
    return count;
}

static void publication_drop(struct entry *entry, unsigned outcome) {
    if (!entry->flow->origin->published || !flow_drops(entry->flow))
        return;
    core.dead->counters->dropped++;
    entry_throw_away(entry, outcome);
}

void ipcrt_queue_drop_publications(struct queue *queue) {
    if (queue->drops && !queue->settings.keep_dropped)
        queue_empty(queue, publication_drop, IPCRT_RECEIVER_GONE);
}

bool ipcrt_queue_overrun(const struct queue *queue) {
    uint64_t size = queue->limits.at[IPCRT_SIZE_LIMIT].max;
    if (size <= UINT32_MAX)
        return queue->pool.stored >= size + MAX_OVER_SIZE;
    return queue->drops && queue->pool.reports >= MAX_OVER_SIZE;
}

void ipcrt_queue_delete(struct queue *queue, unsigned outcome) {
    for (struct item *item; (item = FIRST(&queue->waiters, struct item, in_waiters));)
        parcel_abort(item->parcel, IPCRT_ROUTE_CLOSED); /* those from links, which have no route */
    queue_empty(queue, queue == core.dead || !outcome ? entry_discard : entry_bury, outcome);
    pack_close(queue);
    queue->deleted = true;
    queue->watched = false;
    queue->counters = &counters_of_deleted;
    table_remove(&core.queues, &queue->node);
    queue_release(queue);
}

void queue_release(struct queue *queue) {
    if (--queue->references)
        return;
    list_remove(&queue->in_stirred);
    list_remove(&queue->in_review);
    pack_close(queue);
    free(queue->pool.limits.at);
    free(queue->limits.at);
    free(queue->by_id.buckets);
    free(queue->by_correlation.buckets);
    free(queue);
}

static void entry_give_back(struct entry *entry, unsigned outcome) {
    if (entry->state == READY)
        entry_discard(entry, outcome);
}

uint64_t ipcrt_queue_recall(struct queue *queue) {
    queue_reap(queue);
    uint32_t before = queue->pool.stored;
    queue_empty(queue, entry_give_back, IPCRT_DELETED);
    return before - queue->pool.stored;
}

void ipcrt_queue_watch(struct queue *queue) { queue->watched = true; }

void ipcrt_queue_watch_for_reader(struct queue *queue) {
    queue->watched_for_hunger = true;
    queue_stir(queue);
}

void ipcrt_queue_watch_for_room(struct queue *queue, uint64_t bytes) { queue->room_at = bytes; }
uint64_t ipcrt_queue_bytes(const struct queue *queue) { return queue->bytes; }

uint64_t ipcrt_queue_stored(const struct queue *queue, unsigned min_priority) {
    uint64_t count = 0;
    for (unsigned priority = min_priority; priority < IPCRT_PRIORITIES; priority++)
        count += queue->stored_at[priority];
    return count;
}

uint64_t ipcrt_queue_arrivals(const struct queue *queue, unsigned min_priority) {
    uint64_t count = 0;
    for (unsigned priority = min_priority; priority < IPCRT_PRIORITIES; priority++)
        count += queue->arrivals_at[priority];
    return count;
}

size_t ipcrt_queue_waiters(const struct queue *queue, struct ipcrt_waiter *waiters, size_t most) {
    size_t count = 0;
    EACH (struct item, item, &queue->waiters, in_waiters) {
        if (count == most)
            break;
        const struct origin *origin = item->entry->flow->origin;
        uint32_t obstacle = item->parcel->obstacle;
        bool here =
            item->parcel->obstructed_at == queue && (obstacle & 0xffff) < queue->limits.count;
        waiters[count++] = (struct ipcrt_waiter){origin->sender, origin->type,
                                                 here ? obstacle & 0xffff : IPCRT_NO_LIMIT};
    }
    return count;
}

uint64_t ipcrt_volatile_count(void) { return core.volatile_count; }
