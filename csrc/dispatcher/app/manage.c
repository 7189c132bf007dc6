/* Python's changes to queues and to what they hold. They are in this layer because each must first
 * take back credit, offers or pending sends. */
#include "../store/store.h"
#include "app.h"

static struct ipcrt_queue_counters counters_of_deleted;

void manage_init_queue(struct queue *queue) {
    list_init(&queue->credit.targets);
    list_init(&queue->waiters.line);
    list_init(&queue->readers.line);
    list_init(&queue->readers.dormant);
    list_init(&queue->readers.offering);
}

static struct pending_send *first_changed_waiter(struct queue *queue) {
    EACH (struct item, item, &queue->waiters.line, in_waiters) {
        if (item->pending->synchronous != (limit_of_zero(item->entry->flow) != IPCRT_NO_LIMIT))
            return item->pending;
    }
    return NULL;
}

void ipcrt_queue_configure(struct queue *queue, const struct ipcrt_queue_settings *settings,
                           const struct ipcrt_limit *limits, size_t limit_count) {
    assert(limit_count > IPCRT_SIZE_LIMIT);
    recall_queue_credit(queue);
    queue->settings = *settings;

    queue->settings.acks |= queue->kind.durable;
    limits_set(queue, limits, limit_count);
    for (const struct ipcrt_limit *limit = limits; limit < limits + limit_count; limit++) {
        if (*limit->sender || *limit->type)
            pool_count_groups(queue);
        if (limit_drops(limit) && (*limit->sender || *limit->type || *limit->victim_type))
            pool_group(queue);
    }
    /* A send that has become synchronous, or has stopped being so, starts over. */
    for (struct pending_send *pending; (pending = first_changed_waiter(queue));)
        pending_abort(pending, IPCRT_AGAIN);
    queue_mark_dirty(queue);
}

/* Ends each stored entry, oldest first. */
static uint64_t end_each_entry(struct queue *queue, void (*end)(struct entry *, unsigned),
                               unsigned outcome) {
    for (struct feed *feed; (feed = FIRST(&queue->readers.offering, struct feed, in_offering));)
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
    uint64_t count = end_each_entry(queue, entry_throw_away, IPCRT_DELETED);
    queue->counters->dropped += count;
    return count;
}

static void publication_drop(struct entry *entry, unsigned outcome) {
    if (!entry->flow->origin->published || !limit_may_drop(entry->flow))
        return;
    all_queues.dead->counters->dropped++;
    entry_throw_away(entry, outcome);
}

void ipcrt_queue_drop_publications(struct queue *queue) {
    if (queue->drops && !queue->settings.keep_dropped)
        end_each_entry(queue, publication_drop, IPCRT_RECEIVER_GONE);
}

void ipcrt_queue_delete(struct queue *queue, unsigned outcome) {
    for (struct item *item; (item = FIRST(&queue->waiters.line, struct item, in_waiters));)
        pending_abort(item->pending,
                      IPCRT_ROUTE_CLOSED); /* those from links, which have no route */
    end_each_entry(queue, queue == all_queues.dead || !outcome ? entry_discard : entry_dead_letter,
                   outcome);
    pack_close(queue);
    queue->deleted = true;
    queue->watch.for_message = false;
    queue->counters = &counters_of_deleted;
    table_remove(&all_queues.by_name, &queue->node);
    queue_release(queue);
}

static void give_back(struct entry *entry, unsigned outcome) {
    if (entry->state == READY)
        entry_discard(entry, outcome);
}

uint64_t ipcrt_queue_recall(struct queue *queue) {
    feeds_reap(queue);
    uint32_t before = queue->pool.stored;
    end_each_entry(queue, give_back, IPCRT_DELETED);
    return before - queue->pool.stored;
}

static bool has_room(struct queue *queue, struct origin *origin, struct ipcrt_shape shape) {
    recall_queue_credit(queue);
    struct entry probe = {.flow = flow_acquire(queue, origin), .shape = shape};
    struct item item = {.entry = &probe};
    struct pending_send pending = {.items = {&item, 1, 1}};
    bool room = limit_of_zero(probe.flow) == IPCRT_NO_LIMIT && room_make(&pending, NULL) == FITS;
    flow_release(probe.flow);
    return room;
}

bool ipcrt_retry(uint32_t self, struct queue *queue, struct origin *origin) {
    struct entry *entry = entry_at(self);
    uint64_t order = entry->order;
    /* Making room reads other lanes, which can end this letter or stage an ack for it. */
    if (!has_room(queue, origin, entry->shape) || entry->order != order ||
        entry->state == OUTSIDE || entry->flags & ACK_STAGED)
        return false;
    /* The message is at risk again, and must be counted where it will later be discounted. */
    origin_adopt(origin, entry->flow->origin->party);
    pool_remove(entry);
    entry->outcome = 0;
    entry->flags &= ~DISPOSABLE;
    entry->expires_ns = 0;
    entry->deliveries = 0;
    entry_move(entry, queue, origin);
    return true;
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
    entry->flags = durability && queue->kind.durable ? IPCRT_PERSISTENT : 0;
    entry->flags |= BY_DEFAULT;
    entry_set_shape(entry, shape);
    entry->outcome = outcome & 15;
    entry->expires_ns = outcome ? clocks.wall_ns : 0;
    room_admit(entry);
    (durability ? journal_put : entry_arrive)(entry);
    if (durability == IPCRT_DURABLE)
        journal_keep_on_failure(entry);
}
