/* Admitting pending sends. One joins the line at each of its queues when it is submitted, and is
 * tried at once only if nobody is ahead of it; waiters.c tries it after that. */
#include "../store/store.h"
#include "app.h"

static bool any_item_has(const struct pending_send *pending, unsigned flag) {
    EACH_ITEM (item, pending) {
        if (item->entry && item->entry->flags & flag)
            return true;
    }
    return false;
}

static bool admission_needs_disk(const struct pending_send *pending) {
    EACH_ITEM (item, pending) {
        if (item->keyed)
            return true; /* even a repeat waits, for the original's commit */
    }
    for (size_t i = 0; i < pending->acks.count; i++)
        if (pending->acks.at[i]->flags & IPCRT_PERSISTENT)
            return true;
    return any_item_has(pending, IPCRT_PERSISTENT);
}

static void item_skip_repeat(struct item *item) {
    if (!item->entry || !item->keyed || !keys_contain(item->key))
        return;
    /* All that is known of the original is that it got a place in this queue. */
    bool unknown =
        item->entry->flags & IPCRT_CONFIRM_CONSUMED || item->entry->flow->queue->kind.forwards;
    if (item->entry->flags & CONFIRMS)
        party_receipt(&item->pending->client->party, item->entry->serial,
                      unknown ? IPCRT_REPEATED : IPCRT_CONFIRMED);
    pending_item_leave_line(item);
    entry_free(item->entry);
    item->entry = NULL;
}

static void admission_complete(struct pending_send *pending) {
    struct client *client = pending->client;
    bool needs_disk = admission_needs_disk(pending);
    for (size_t i = 0; i < pending->acks.count; i++)
        (needs_disk ? journal_put_ack : entry_consume)(pending->acks.at[i]);
    pending->acks.count = 0;
    EACH_ITEM (item, pending) {
        item_skip_repeat(item);
        if (!item->entry)
            continue;
        pending_item_leave_line(item);
        if (item->keyed)
            keys_add(item->key);
        room_admit(item->entry);
        (needs_disk ? journal_put : entry_arrive)(item->entry);
        item->entry = NULL;
        client->party.counters->sent++;
        if (item->route)
            credit_want(item->route);
    }
    if (needs_disk)
        journal_confirm(&client->party, pending->serial, false);
    pending_finish(pending, needs_disk ? IPCRT_PLACED : IPCRT_DONE);
}

/* Unless the result is FITS_AFTER_RECALL or BLOCKED, the pending send is gone. */
enum fit admission_try(struct pending_send *pending, const struct queue *reaped) {
    if (journal_refuses() && any_item_has(pending, IPCRT_PERSISTENT)) {
        pending_finish(pending, IPCRT_NOT_STORED);
        return REJECTED;
    }
    EACH_ITEM (item, pending) {
        item_skip_repeat(item);
    }
    enum fit fit = room_make(pending, reaped);
    if (fit == FITS)
        admission_complete(pending);
    else if (fit == REJECTED || fit == NEVER_FITS)
        pending_finish(pending, fit == REJECTED ? IPCRT_REJECTED : IPCRT_NEVER_FITS);
    return fit;
}

/* A plain send that meets a limit of zero becomes synchronous; nothing else may meet one. */
static void admission_check_zero_limits(struct pending_send *pending, bool plain) {
    EACH_ITEM (item, pending) {
        unsigned number = limit_of_zero(item->entry->flow);
        if (number == IPCRT_NO_LIMIT)
            continue;
        pending->obstacle = item_obstacle(item, number);
        pending->obstructed_at = item->entry->flow->queue;
        if (!plain || item->entry->flags & IPCRT_PERSISTENT) {
            pending->failure = IPCRT_NEVER_FITS;
            return;
        }
        pending->synchronous = true;
        if (item->entry->flow->queue->limits.at[number].strategy == IPCRT_REJECT)
            pending->refusal = IPCRT_REJECTED;
    }
}

/* A `plain` one is a single message, outside any transaction. */
void admission_submit(struct pending_send *pending, uint64_t serial, bool plain) {
    struct client *client = pending->client;
    pending->serial = serial;
    if (!pending->failure)
        admission_check_zero_limits(pending, plain);
    if (pending->failure) {
        pending_finish(pending, pending->failure);
        return;
    }
    list_add(&client->pending_sends, &pending->in_client);
    if (++client->party.counters->waiting > IPCRT_MAX_PENDING_SENDS && client->lanes)
        client_break(client, "too many sends waiting at once");
    bool first_in_line = true;
    EACH_ITEM (item, pending) {
        first_in_line &= list_empty(&item->entry->flow->queue->waiters.line);
    }
    EACH_ITEM (item, pending) {
        struct queue *queue = item->entry->flow->queue;
        item->pending = pending;
        item->arrived = queue->counters->arrived;
        list_add(&queue->waiters.line, &item->in_waiters);
        queue->counters->waiting++;
        queue_mark_dirty(queue);
    }
    if (pending->synchronous) {
        struct entry *entry = pending->items.at[0].entry;
        entry->flags |= SYNCHRONOUS;
        entry_admit(entry);
        entry_arrive(entry);
    } else if (first_in_line) {
        admission_try(pending, NULL);
    }
}
