/* Pending sends: sends without credit, and transactions. One that does not fit waits in line at
 * each of its queues, holding no place, so FIFOOut never stalls behind it. A synchronous one is in
 * the pool, uncounted, and waits there to be taken. Each ends with exactly one final status. */
#include "app.h"

struct pending_send *pending_new(struct client *client) {
    struct pending_send *pending = NEW(struct pending_send);
    pending->client = client;
    pending->obstacle = IPCRT_NO_LIMIT;
    return pending;
}

void pending_item_set_blocked(struct item *item, bool blocked) {
    item->entry->flow->queue->waiters.blocked += (uint32_t)(blocked - item->blocked);
    item->blocked = blocked;
}

void pending_item_leave_line(struct item *item) {
    if (!list_linked(&item->in_waiters))
        return;
    list_remove(&item->in_waiters);
    pending_item_set_blocked(item, false);
    struct queue *queue = item->entry->flow->queue;
    queue->counters->waiting--;
    queue->waiters.starved =
        false; /* until the serving of the waiters that are left says otherwise */
    queue_mark_dirty(queue);
}

void pending_trace(const struct pending_send *pending, unsigned step, unsigned status) {
    EACH_ITEM (item, pending) {
        if (item->entry)
            TRACE(item->entry, step, status, NULL);
    }
}

/* Gives the sender its status, and frees the pending send with whatever it still holds. */
void pending_finish(struct pending_send *pending, unsigned status) {
    struct client *client = pending->client;
    if (status >= IPCRT_REJECTED)
        pending_trace(pending, IPCRT_TRACE_REFUSED, status);
    EACH_ITEM (item, pending) {
        pending_item_leave_line(item);
        if (item->entry && !pending->synchronous)
            entry_free(item->entry);
    }
    for (size_t i = 0; i < pending->acks.count; i++)
        pending->acks.at[i]->flags &= ~ACK_STAGED;
    if (status)
        client->party.tell(&client->party, pending->serial, IPCRT_STATUS, status,
                           pending->obstacle);
    client->party.counters->waiting -= list_linked(&pending->in_client);
    list_remove(&pending->in_client);
    free(pending->items.at);
    free(pending->acks.at);
    free(pending);
}

struct pending_send *pending_find(struct client *client, uint64_t serial) {
    EACH (struct pending_send, pending, &client->pending_sends, in_client) {
        if (pending->serial == serial)
            return pending;
    }
    return NULL;
}

void pending_handed_over(struct entry *entry) {
    struct client *sender = client_of(entry->flow->origin->party);
    sender->party.counters->sent++;
    EACH (struct pending_send, pending, &sender->pending_sends, in_client) {
        if (pending->synchronous && pending->items.at[0].entry == entry) {
            pending_finish(pending, IPCRT_DONE);
            return;
        }
    }
}

void on_synchronous_expired(struct entry *entry) { pending_handed_over(entry); }

/* Ends a pending send unsent, unless it is synchronous and turns out to have been taken. Finding
 * that out can end other synchronous pending sends too. */
void pending_abort(struct pending_send *pending, unsigned status) {
    struct entry *entry = pending->synchronous ? pending->items.at[0].entry : NULL;
    if (entry && !entry_reclaim(entry))
        return;
    if (status == IPCRT_ROUTE_CLOSED)
        pending->obstacle = IPCRT_NO_LIMIT;
    pending_finish(pending, status);
    if (entry)
        entry_discard(entry, 0);
}

void pending_cancel(struct pending_send *pending) {
    pending->refusal = pending->refusal ? pending->refusal : IPCRT_WITHDRAWN;
    EACH_ITEM (item, pending) {
        if (!item->entry)
            continue;
        pending_item_set_blocked(item, false);
        queue_mark_dirty(item->entry->flow->queue);
    }
}
