/* Parcels: sends without credit, and transactions. A parcel that does not fit waits in line at each
 * of its queues, holding no place, so FIFOOut never stalls behind it. A synchronous one is in the
 * pool, uncounted, and waits there to be taken. Each ends with exactly one final status. */
#include "model.h"

/* How long a receiver that is waiting gets to take a message whose sender will wait no longer. */
#define HAND_OVER_NS (50 * MILLISECONDS)
/* How many messages may pass one that lacks bytes or several places, before the room is saved for
 * it. */
#define MAX_OVERTAKING 64u

struct parcel *parcel_new(struct client *client) {
    struct parcel *parcel = NEW(struct parcel);
    parcel->client = client;
    parcel->obstacle = IPCRT_NO_LIMIT;
    return parcel;
}

static void item_set_patient(struct item *item, bool patient) {
    item->entry->flow->queue->patient += (uint32_t)(patient - item->patient);
    item->patient = patient;
}

static void item_leave_line(struct item *item) {
    if (!list_linked(&item->in_waiters))
        return;
    list_remove(&item->in_waiters);
    item_set_patient(item, false);
    struct queue *queue = item->entry->flow->queue;
    queue->counters->waiting--;
    queue->starved = false; /* until the serving of the waiters that are left says otherwise */
    queue_stir(queue);
}

static void parcel_trace(const struct parcel *parcel, unsigned step, unsigned status) {
    EACH_ITEM (item, parcel) {
        if (item->entry)
            TRACE(item->entry, step, status, NULL);
    }
}

/* Frees it, with whatever it still holds. */
void parcel_finish(struct parcel *parcel, unsigned status) {
    struct client *client = parcel->client;
    if (status >= IPCRT_REJECTED)
        parcel_trace(parcel, IPCRT_TRACE_REFUSED, status);
    EACH_ITEM (item, parcel) {
        item_leave_line(item);
        if (item->entry && !parcel->synchronous)
            entry_free(item->entry);
    }
    for (size_t i = 0; i < parcel->acks.count; i++)
        parcel->acks.at[i]->flags &= ~PLEDGED;
    if (status)
        client_tell(client, parcel->serial, IPCRT_STATUS, status, parcel->obstacle);
    client->counters->waiting -= list_linked(&parcel->in_client);
    list_remove(&parcel->in_client);
    free(parcel->items.at);
    free(parcel->acks.at);
    free(parcel);
}

struct parcel *parcel_find(struct client *client, uint64_t serial) {
    EACH (struct parcel, parcel, &client->parcels, in_client) {
        if (parcel->serial == serial)
            return parcel;
    }
    return NULL;
}

void parcel_handed_over(struct entry *entry) {
    struct client *sender = entry->flow->origin->client;
    sender->counters->sent++;
    EACH (struct parcel, parcel, &sender->parcels, in_client) {
        if (parcel->synchronous && parcel->items.at[0].entry == entry) {
            parcel_finish(parcel, IPCRT_DONE);
            return;
        }
    }
}

/* Ends it unsent, unless it is synchronous and turns out to have been taken. Finding that out can
 * end other synchronous parcels too. */
void parcel_abort(struct parcel *parcel, unsigned status) {
    struct entry *entry = parcel->synchronous ? parcel->items.at[0].entry : NULL;
    if (entry && !entry_reclaim(entry))
        return;
    if (status == IPCRT_ROUTE_CLOSED)
        parcel->obstacle = IPCRT_NO_LIMIT;
    parcel_finish(parcel, status);
    if (entry)
        entry_discard(entry, 0);
}

void parcel_cancel(struct parcel *parcel) {
    parcel->refusal = parcel->refusal ? parcel->refusal : IPCRT_WITHDRAWN;
    EACH_ITEM (item, parcel) {
        if (!item->entry)
            continue;
        item_set_patient(item, false);
        queue_stir(item->entry->flow->queue);
    }
}

static bool parcel_has(const struct parcel *parcel, unsigned flag) {
    EACH_ITEM (item, parcel) {
        if (item->entry && item->entry->flags & flag)
            return true;
    }
    return false;
}

static bool parcel_needs_disk(const struct parcel *parcel) {
    EACH_ITEM (item, parcel) {
        if (item->keyed)
            return true; /* even a repeat waits, for the original's commit */
    }
    for (size_t i = 0; i < parcel->acks.count; i++)
        if (parcel->acks.at[i]->flags & IPCRT_PERSISTENT)
            return true;
    return parcel_has(parcel, IPCRT_PERSISTENT);
}

static void item_skip_repeat(struct item *item) {
    if (!item->entry || !item->keyed || !keys_contain(item->key))
        return;
    /* All that is known of the original is that it got a place in this queue. */
    const struct ipcrt_queue_settings *settings = &item->entry->flow->queue->settings;
    bool unknown =
        item->entry->flags & IPCRT_CONFIRM_CONSUMED || settings->transmission || settings->outgoing;
    if (item->entry->flags & CONFIRMS)
        client_tell(item->parcel->client, item->entry->serial, IPCRT_RECEIPT,
                    unknown ? IPCRT_REPEATED : IPCRT_CONFIRMED, 0);
    item_leave_line(item);
    entry_free(item->entry);
    item->entry = NULL;
}

static void parcel_admit(struct parcel *parcel) {
    struct client *client = parcel->client;
    bool needs_disk = parcel_needs_disk(parcel);
    for (size_t i = 0; i < parcel->acks.count; i++)
        (needs_disk ? journal_pledge : entry_consume)(parcel->acks.at[i]);
    parcel->acks.count = 0;
    EACH_ITEM (item, parcel) {
        item_skip_repeat(item);
        if (!item->entry)
            continue;
        item_leave_line(item);
        if (item->keyed)
            keys_add(item->key);
        entry_admit(item->entry);
        (needs_disk ? journal_put : entry_arrive)(item->entry);
        item->entry = NULL;
        client->counters->sent++;
        if (client != core.courier)
            credit_want(item->route);
    }
    if (needs_disk)
        journal_confirm(client, parcel->serial, false);
    parcel_finish(parcel, needs_disk ? IPCRT_PLACED : IPCRT_DONE);
}

/* Unless the result is FITS_AFTER_RECALL or BLOCKED, the parcel is gone. */
static enum fit parcel_try(struct parcel *parcel, const struct queue *reaped) {
    if (journal_refuses() && parcel_has(parcel, IPCRT_PERSISTENT)) {
        parcel_finish(parcel, IPCRT_NOT_STORED);
        return REJECTED;
    }
    EACH_ITEM (item, parcel) {
        item_skip_repeat(item);
    }
    enum fit fit = plan_make_room(parcel, reaped);
    if (fit == FITS)
        parcel_admit(parcel);
    else if (fit == REJECTED || fit == NEVER_FITS)
        parcel_finish(parcel, fit == REJECTED ? IPCRT_REJECTED : IPCRT_NEVER_FITS);
    return fit;
}

/* A plain send that meets a limit of zero becomes synchronous; nothing else may meet one. */
static void parcel_check_zero_limits(struct parcel *parcel, bool plain) {
    EACH_ITEM (item, parcel) {
        unsigned number = flow_zero_limit(item->entry->flow);
        if (number == IPCRT_NO_LIMIT)
            continue;
        parcel->obstacle = number | (uint32_t)item->route->slot << 16;
        parcel->obstructed_at = item->entry->flow->queue;
        if (!plain || item->entry->flags & IPCRT_PERSISTENT) {
            parcel->doomed = IPCRT_NEVER_FITS;
            return;
        }
        parcel->synchronous = true;
        if (item->entry->flow->queue->limits.at[number].strategy == IPCRT_REJECT)
            parcel->refusal = IPCRT_REJECTED;
    }
}

void parcel_submit(struct parcel *parcel, uint64_t serial) {
    struct client *client = parcel->client;
    parcel->serial = serial;
    if (!parcel->doomed)
        parcel_check_zero_limits(
            parcel, client == core.courier ||
                        (parcel->items.count == 1 && parcel->items.at[0].entry->serial == serial));
    if (parcel->doomed) {
        parcel_finish(parcel, parcel->doomed);
        return;
    }
    list_add(&client->parcels, &parcel->in_client);
    if (++client->counters->waiting > IPCRT_MAX_PENDING_SENDS && client != core.courier)
        client_break(client, "too many sends waiting at once");
    bool first_in_line = true;
    EACH_ITEM (item, parcel) {
        first_in_line &= list_empty(&item->entry->flow->queue->waiters);
    }
    EACH_ITEM (item, parcel) {
        struct queue *queue = item->entry->flow->queue;
        item->parcel = parcel;
        item->arrived = queue->counters->arrived;
        list_add(&queue->waiters, &item->in_waiters);
        queue->counters->waiting++;
        queue_stir(queue);
    }
    if (parcel->synchronous) {
        struct entry *entry = parcel->items.at[0].entry;
        entry->flags |= SYNCHRONOUS;
        entry_admit(entry);
        entry_arrive(entry);
    } else if (first_in_line) {
        parcel_try(parcel, NULL);
    }
}

static void parcel_recall_credit(struct parcel *parcel) {
    /* Draining lanes can end the parcel, so note its queues first. */
    ARRAY(struct queue *) queues = {0};
    EACH_ITEM (item, parcel) {
        if (item->entry && !list_empty(&item->entry->flow->queue->credited))
            PUSH(queues, item->entry->flow->queue);
    }
    for (size_t i = 0; i < queues.count; i++)
        credit_recall_queue(queues.at[i]);
    free(queues.at);
}

/* Calls `visit` for each parcel in line, in order. It may end any of them, or add more. It
 * stops the walk by setting `*stop`. */
static void waiters_walk(struct queue *queue, struct list *from,
                         void (*visit)(struct queue *, struct parcel *, bool *)) {
    struct item marker = {0};
    struct parcel *last = NULL;
    bool stop = false;
    for (struct list *at = from; at != &queue->waiters && !stop;) {
        struct parcel *parcel = container_of(at, struct item, in_waiters)->parcel;
        list_add(at->next, &marker.in_waiters);
        if (parcel != last)
            visit(queue, parcel, &stop);
        last = parcel;
        at = marker.in_waiters.next;
        list_remove(&marker.in_waiters);
    }
}

/* Newcomers are at the back, so this is short unless one in the middle has been cancelled. */
static struct list *waiters_first_impatient(struct queue *queue) {
    struct list *at = &queue->waiters;
    for (uint64_t left = queue->counters->waiting - queue->patient; left;) {
        at = at->prev;
        left -= !container_of(at, struct item, in_waiters)->patient;
    }
    return at;
}

/* Whether every patient waiter would be found blocked by `size`, and by nothing worse. */
static bool queue_blocks_all(const struct queue *queue) {
    const struct ipcrt_limit *limits = queue->limits.at;
    return queue->limits.count == IPCRT_SIZE_LIMIT + 1 && limits[IPCRT_SIZE_LIMIT].max &&
           limits[IPCRT_SIZE_LIMIT].strategy == IPCRT_BLOCK &&
           limits[IPCRT_BYTES_LIMIT].strategy == IPCRT_BLOCK && !queue->saving &&
           !journal_refuses() &&
           (uint64_t)queue->pool.stored + queue->pool.held >= limits[IPCRT_SIZE_LIMIT].max;
}

static const struct item *parcel_item_in(const struct parcel *parcel, const struct queue *queue) {
    const struct item *item = parcel->items.at;
    while (!item->entry || item->entry->flow->queue != queue)
        item++;
    return item;
}

/* Whether smaller parcels could go on using up the room that this one is waiting for. */
static bool parcel_may_starve(const struct parcel *parcel, const struct queue *queue) {
    unsigned limit = parcel->obstacle & 0xffff, places = 0;
    if (parcel->obstructed_at != queue || limit != IPCRT_SIZE_LIMIT)
        return parcel->obstructed_at == queue && limit == IPCRT_BYTES_LIMIT;
    EACH_ITEM (item, parcel) {
        places += item->entry && item->entry->flow->queue == queue;
    }
    return places > 1;
}

static void note_lack_of_room(struct queue *queue, const struct parcel *parcel) {
    if (!parcel_may_starve(parcel, queue))
        return;
    if (!queue->saving)
        queue->saving_for = parcel->obstacle & 0xffff;
    uint64_t overtaken = queue->counters->arrived - parcel_item_in(parcel, queue)->arrived;
    queue->starved = true;
    /* Holding messages back from a reader that wants none of those here would free nothing. */
    queue->saving |= overtaken >= MAX_OVERTAKING && !queue->hungry && !parcel->refusal;
}

/* An app that holds messages may have to send before it frees their room, so it never gives way. */
static enum fit waiter_try(struct queue *queue, struct parcel *parcel) {
    if (!queue->saving || parcel->client->held)
        return parcel_try(parcel, queue);
    uint32_t slot = parcel_item_in(parcel, queue)->route->slot;
    parcel->obstacle = queue->saving_for | slot << 16;
    parcel->obstructed_at = queue;
    return BLOCKED;
}

static void waiter_admit(struct queue *queue, struct parcel *parcel, bool *stop) {
    if (parcel->synchronous)
        return;
    /* Its victims and acks can free more than it uses, and that goes to the longest waiter. */
    bool may_free_places = (queue->drops || parcel->acks.count) &&
                           FIRST(&queue->waiters, struct item, in_waiters)->parcel != parcel;
    enum fit fit = waiter_try(queue, parcel);
    if (fit == BLOCKED && !parcel->has_waited) {
        parcel->has_waited = true;
        parcel_trace(parcel, IPCRT_TRACE_BLOCKED, 0);
    }
    if (fit == BLOCKED)
        note_lack_of_room(queue, parcel);
    if (fit == FITS_AFTER_RECALL)
        parcel_recall_credit(parcel);
    if (fit == FITS_AFTER_RECALL || (fit == FITS && may_free_places)) {
        queue_stir(queue); /* and start again from the longest waiter */
        *stop = true;
    } else if (fit == BLOCKED && parcel->refusal) {
        parcel_finish(parcel, parcel->refusal);
    } else if (fit == BLOCKED && parcel->items.count == 1 && !parcel->acks.count) {
        item_set_patient(parcel->items.at, !parcel->items.at->keyed);
    }
}

static void waiter_admit_while_room(struct queue *queue, struct parcel *parcel, bool *stop) {
    if (queue_blocks_all(queue))
        *stop = true;
    else
        waiter_admit(queue, parcel, stop);
}

void waiters_admit(struct queue *queue) {
    queue->starved = queue->saving = false;
    queue_reap(queue); /* only now: a place freed in mid-walk would pass the longest waiter by */
    waiters_walk(queue, queue->waiters.next, waiter_admit_while_room);
    if (queue_blocks_all(queue))
        waiters_walk(queue, waiters_first_impatient(queue), waiter_admit);
    if (queue->starved)
        credit_recall_queue(queue);
}

/* For use outside the serving of the queue: it goes on until nobody else can be admitted. */
void waiters_admit_all(struct queue *queue) {
    while (!list_empty(&queue->waiters) && list_linked(&queue->in_stirred)) {
        list_remove(&queue->in_stirred);
        waiters_admit(queue);
    }
    queue_stir(queue);
}

static void waiter_withdraw(struct queue *queue, struct parcel *parcel, bool *stop) {
    (void)stop;
    if (!parcel->synchronous || !parcel->refusal)
        return;
    struct entry *entry = parcel->items.at[0].entry;
    if (entry->state == OFFERED && feed_demand(entry->feed) &&
        core.now_ns - entry->feed->offered_ns < HAND_OVER_NS)
        queue_review_in(queue, HAND_OVER_NS / 4);
    else
        parcel_abort(parcel, parcel->refusal);
}

/* Ends the synchronous sends that will wait no longer, now that they have been on offer. */
void waiters_withdraw(struct queue *queue) {
    waiters_walk(queue, waiters_first_impatient(queue), waiter_withdraw);
}
