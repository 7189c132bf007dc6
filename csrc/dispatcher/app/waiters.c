/* The line of pending sends at a queue, which is tried longest waiter first.
 *
 * A send that fits may pass one that does not. But if one lacks bytes or several places the queue
 * is *starved* and grants no credit, and once that send has been overtaken enough the queue is
 * *reserving*, and admits nothing behind it. */
#include "../store/store.h"
#include "app.h"

/* How long a receiver that is waiting gets to take a message whose sender will wait no longer. */
#define HAND_OVER_NS (50 * MILLISECONDS)
/* How many messages may pass one that lacks bytes or several places, before room is reserved for
 * it. */
#define MAX_OVERTAKING 64u

static void recall_credit_for(struct pending_send *pending) {
    /* Draining lanes can end the pending send, so note its queues first. */
    ARRAY(struct queue *) queues = {0};
    EACH_ITEM (item, pending) {
        if (item->entry && !list_empty(&item->entry->flow->queue->credit.targets))
            PUSH(queues, item->entry->flow->queue);
    }
    for (size_t i = 0; i < queues.count; i++)
        recall_queue_credit(queues.at[i]);
    free(queues.at);
}

/* Calls `visit` for each pending send in line, in order. It may end any of them, or add more. It
 * stops the walk by setting `*stop`. */
static void waiters_walk(struct queue *queue, struct list *from,
                         void (*visit)(struct queue *, struct pending_send *, bool *)) {
    struct item marker = {0};
    struct pending_send *last = NULL;
    bool stop = false;
    for (struct list *at = from; at != &queue->waiters.line && !stop;) {
        struct pending_send *pending = container_of(at, struct item, in_waiters)->pending;
        list_add(at->next, &marker.in_waiters);
        if (pending != last)
            visit(queue, pending, &stop);
        last = pending;
        at = marker.in_waiters.next;
        list_remove(&marker.in_waiters);
    }
}

/* Newcomers are at the back, so this is short unless a send in the middle has been cancelled. */
static struct list *waiters_first_to_try(struct queue *queue) {
    struct list *at = &queue->waiters.line;
    for (uint64_t left = queue->counters->waiting - queue->waiters.blocked; left;) {
        at = at->prev;
        left -= !container_of(at, struct item, in_waiters)->blocked;
    }
    return at;
}

/* Whether every blocked waiter would be found blocked by `size`, and by nothing worse. */
static bool size_blocks_all(const struct queue *queue) {
    const struct ipcrt_limit *limits = queue->limits.at;
    return queue->limits.count == IPCRT_SIZE_LIMIT + 1 && limits[IPCRT_SIZE_LIMIT].max &&
           limits[IPCRT_SIZE_LIMIT].strategy == IPCRT_BLOCK &&
           limits[IPCRT_BYTES_LIMIT].strategy == IPCRT_BLOCK && !queue->waiters.reserving &&
           !journal_refuses() &&
           (uint64_t)queue->pool.stored + queue->pool.held >= limits[IPCRT_SIZE_LIMIT].max;
}

static const struct item *item_in_queue(const struct pending_send *pending,
                                        const struct queue *queue) {
    const struct item *item = pending->items.at;
    while (!item->entry || item->entry->flow->queue != queue)
        item++;
    return item;
}

/* Whether smaller pending sends could go on using up the room that this one is waiting for. */
static bool waiter_may_starve(const struct pending_send *pending, const struct queue *queue) {
    unsigned limit = pending->obstacle & 0xffff, places = 0;
    if (pending->obstructed_at != queue || limit != IPCRT_SIZE_LIMIT)
        return pending->obstructed_at == queue && limit == IPCRT_BYTES_LIMIT;
    EACH_ITEM (item, pending) {
        places += item->entry && item->entry->flow->queue == queue;
    }
    return places > 1;
}

static void note_lack_of_room(struct queue *queue, const struct pending_send *pending) {
    if (!waiter_may_starve(pending, queue))
        return;
    if (!queue->waiters.reserving)
        queue->waiters.reserving_for = pending->obstacle & 0xffff;
    uint64_t overtaken = queue->counters->arrived - item_in_queue(pending, queue)->arrived;
    queue->waiters.starved = true;
    /* Holding messages back from a reader that wants none of those here would free nothing. */
    queue->waiters.reserving |=
        overtaken >= MAX_OVERTAKING && !queue->readers.waiting && !pending->refusal;
}

/* An app that holds messages may have to send before it frees their room, so it never gives way. */
static enum fit waiter_try(struct queue *queue, struct pending_send *pending) {
    if (!queue->waiters.reserving || pending->client->party.held)
        return admission_try(pending, queue);
    pending->obstacle = item_obstacle(item_in_queue(pending, queue), queue->waiters.reserving_for);
    pending->obstructed_at = queue;
    return BLOCKED;
}

static void waiter_admit(struct queue *queue, struct pending_send *pending, bool *stop) {
    if (pending->synchronous)
        return;
    /* A send's victims and acks can free more room than it uses, and that goes to the longest
     * waiter. */
    bool may_free_places = (queue->drops || pending->acks.count) &&
                           FIRST(&queue->waiters.line, struct item, in_waiters)->pending != pending;
    enum fit fit = waiter_try(queue, pending);
    if (fit == BLOCKED && !pending->has_waited) {
        pending->has_waited = true;
        pending_trace(pending, IPCRT_TRACE_BLOCKED, 0);
    }
    if (fit == BLOCKED)
        note_lack_of_room(queue, pending);
    if (fit == FITS_AFTER_RECALL)
        recall_credit_for(pending);
    if (fit == FITS_AFTER_RECALL || (fit == FITS && may_free_places)) {
        queue_mark_dirty(queue); /* and start again from the longest waiter */
        *stop = true;
    } else if (fit == BLOCKED && pending->refusal) {
        pending_finish(pending, pending->refusal);
    } else if (fit == BLOCKED && pending->items.count == 1 && !pending->acks.count) {
        pending_item_set_blocked(pending->items.at, !pending->items.at->keyed);
    }
}

static void waiter_admit_while_room(struct queue *queue, struct pending_send *pending, bool *stop) {
    if (size_blocks_all(queue))
        *stop = true;
    else
        waiter_admit(queue, pending, stop);
}

void waiters_admit(struct queue *queue) {
    queue->waiters.starved = queue->waiters.reserving = false;
    feeds_reap(queue); /* only now: a place freed in mid-walk would pass the longest waiter by */
    waiters_walk(queue, queue->waiters.line.next, waiter_admit_while_room);
    if (size_blocks_all(queue))
        waiters_walk(queue, waiters_first_to_try(queue), waiter_admit);
    if (queue->waiters.starved)
        recall_queue_credit(queue);
}

/* For use outside the serving of the queue: it goes on until nobody else can be admitted. */
void waiters_admit_all(struct queue *queue) {
    while (!list_empty(&queue->waiters.line) && list_linked(&queue->in_dirty)) {
        list_remove(&queue->in_dirty);
        waiters_admit(queue);
    }
    queue_mark_dirty(queue);
}

static void waiter_withdraw(struct queue *queue, struct pending_send *pending, bool *stop) {
    (void)stop;
    if (!pending->synchronous || !pending->refusal)
        return;
    struct entry *entry = pending->items.at[0].entry;
    if (entry->state == OFFERED && feed_demand(entry->feed) &&
        clocks.now_ns - entry->feed->offered_ns < HAND_OVER_NS)
        queue_review_in(queue, HAND_OVER_NS / 4);
    else
        pending_abort(pending, pending->refusal);
}

/* Ends the synchronous sends that will wait no longer, now that they have been on offer. */
void waiters_withdraw(struct queue *queue) {
    waiters_walk(queue, waiters_first_to_try(queue), waiter_withdraw);
}

size_t ipcrt_queue_waiters(const struct queue *queue, struct ipcrt_waiter *waiters, size_t max) {
    size_t count = 0;
    EACH (struct item, item, &queue->waiters.line, in_waiters) {
        if (count == max)
            break;
        const struct origin *origin = item->entry->flow->origin;
        uint32_t obstacle = item->pending->obstacle;
        bool here =
            item->pending->obstructed_at == queue && (obstacle & 0xffff) < queue->limits.count;
        waiters[count++] = (struct ipcrt_waiter){origin->sender, origin->type,
                                                 here ? obstacle & 0xffff : IPCRT_NO_LIMIT};
    }
    return count;
}
