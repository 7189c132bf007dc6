/* The life of an admitted entry: it arrives, is taken, may come back, and ends consumed, dropped
 * or dead-lettered. Each end settles the receipt that its sender asked for. */
#include "model.h"

#define LONGEST_BACK_OFF_NS (60 * SECONDS)

static bool entry_is_request(const struct entry *entry) {
    return UNLIKELY(entry->flags & IPCRT_CONFIRM_CONSUMED) && entry->flow->origin->asks;
}

static void entry_confirm(struct entry *entry, unsigned outcome) {
    uint64_t serial = entry->flow->queue->settings.replicated ? entry->ticket : entry->serial;
    if (outcome != IPCRT_CONFIRMED || !entry_is_request(entry))
        origin_confirm(entry->flow->origin, serial, entry->flags, outcome);
    entry->flags &= ~(CONFIRMS | IPCRT_CONFIRM_BY_MESSAGE);
}

static void entry_set_at_risk(struct entry *entry, int change) {
    struct client *sender = entry->flow->origin->client;
    entry->flags ^= AT_RISK;
    core.volatile_count += (uint64_t)change;
    if (sender && sender->lanes)
        STORE(sender->lanes->at_risk, sender->at_risk += (uint64_t)change);
}

/* Ends the sender's interest in it. An outcome of 0 means that the send itself has failed. */
void entry_settle(struct entry *entry, unsigned outcome) {
    if (UNLIKELY(entry->flags & CONFIRMS) && outcome)
        entry_confirm(entry, outcome);
    if (entry->flags & AT_RISK)
        entry_set_at_risk(entry, -1);
    if (UNLIKELY(entry->flags & FOLLOWED))
        entry_unfollow(entry, outcome);
}

/* Gives it its place. Unless it is STORING, the caller goes on to entry_arrive. */
void entry_admit(struct entry *entry) {
    struct queue *queue = entry->flow->queue;
    if (UNLIKELY(queue->drops) && !(entry->flags & SYNCHRONOUS))
        plan_force_room(entry);
    if (queue->settings.ttl_ns && !entry->expires_ns)
        entry->expires_ns = core.now_ns + queue->settings.ttl_ns;
    entry->order = core.next_order++;
    pool_insert(entry);
    if (!(entry->flags & (IPCRT_PERSISTENT | SYNCHRONOUS)) && !entry->outcome &&
        !queue->settings.replicated)
        entry_set_at_risk(entry, 1);
    if (UNLIKELY(entry->flags & IPCRT_CONFIRM_CONSUMED))
        entry_follow(entry);
    if (UNLIKELY(entry->correlation) && entry->flow->origin->answers)
        debt_pay(entry);
    /* An answer by message has to be in the same commit as the arrival. */
    if (UNLIKELY(entry->flags & IPCRT_CONFIRM_BY_MESSAGE) && entry->flags & IPCRT_CONFIRM_ARRIVED &&
        !(entry->flags & SYNCHRONOUS) && !entry->flow->spool && !queue->settings.outgoing)
        entry_confirm(entry, IPCRT_CONFIRMED);
}

void entry_arrive(struct entry *entry) {
    struct queue *queue = entry->flow->queue;
    if (!entry->outcome)
        TRACE(entry, IPCRT_TRACE_QUEUED, 0, NULL);
    queue->counters->arrived++;
    queue->arrivals_at[entry->priority]++;
    queue->enriched = true;
    if (entry->flow->spool) /* it has yet to get there */
        spool_stir(entry);
    else if (UNLIKELY(entry->flags & IPCRT_CONFIRM_ARRIVED) && !(entry->flags & SYNCHRONOUS) &&
             !queue->settings.outgoing)
        entry_confirm(entry, IPCRT_CONFIRMED);
}

/* For one that the store would not take, and that nobody can send again. */
void entry_keep_in_memory(struct entry *entry) {
    if (!(entry->flags & IPCRT_PERSISTENT))
        return;
    if (entry->pack)
        pack_forget(entry);
    if (entry->outcome)
        dead_letters_count(entry, -1);
    entry->flags &= ~IPCRT_PERSISTENT;
    if (entry->outcome)
        dead_letters_count(entry, 1);
    else
        entry_set_at_risk(entry, 1);
}

void entry_discard(struct entry *entry, unsigned outcome) {
    entry_settle(entry, outcome);
    pool_remove(entry);
    if (UNLIKELY(entry->pack))
        pack_forget(entry);
    if (!(entry->flags & STORING))
        entry_free(entry);
}

void entry_consume(struct entry *entry) {
    if (entry->state == HELD)
        TRACE(entry, entry->flow->spool ? IPCRT_TRACE_FORWARDED : IPCRT_TRACE_ACKED, 0,
              entry->holder->name);
    entry_discard(entry, IPCRT_CONFIRMED);
}

void entry_taken(struct entry *entry, struct client *taker) {
    struct queue *queue = entry->flow->queue;
    TRACE(entry, IPCRT_TRACE_DELIVERED, 0, taker->name);
    queue->counters->taken++;
    taker->counters->received++;
    if (UNLIKELY(entry->flags & SYNCHRONOUS)) {
        parcel_handed_over(entry);
        if (entry->flags & IPCRT_CONFIRM_ARRIVED)
            entry_confirm(entry, IPCRT_CONFIRMED);
        entry_set_at_risk(entry, 1); /* its send is over, and it may yet be given back */
    }
    if (entry_is_request(entry))
        debt_open(entry, taker);
    if (!queue->settings.acks) {
        entry_consume(entry);
        return;
    }
    entry->deliveries += entry->deliveries < UINT16_MAX - 1;
    pool_hold(entry, taker);
}

static uint64_t back_off_ns(const struct entry *entry) {
    uint64_t first_ns = entry->flow->queue->settings.retry_delay_ns;
    if (first_ns >= LONGEST_BACK_OFF_NS)
        return first_ns;
    return MIN(first_ns << MIN(entry->deliveries - 1, 26), LONGEST_BACK_OFF_NS);
}

/* It keeps its place, and is not offered before then. */
void entry_hold_back(struct entry *entry, uint64_t due_ns) {
    entry->state = DELAYED;
    entry->due_ns = due_ns;
    timer_set(entry);
}

/* Puts a held entry back in its place. */
COLD void entry_return(struct entry *entry, bool counts, uint64_t delay_ns) {
    struct queue *queue = entry->flow->queue;
    TRACE(entry, IPCRT_TRACE_RETURNED, 0, entry->holder->name);
    pool_unhold(entry);
    if (entry_is_request(entry))
        debt_cancel(entry);
    entry->deliveries -= !counts;
    entry->returned = true;
    if (queue->deleted) {
        entry_bury(entry, queue->settings.standing ? IPCRT_DELETED : IPCRT_RECEIVER_GONE);
    } else if (entry_overdue(entry)) {
        entry_expire(entry);
    } else if (counts && entry->deliveries >= queue->settings.max_deliveries &&
               queue != core.dead) {
        entry_bury(entry, IPCRT_TOO_MANY_DELIVERIES);
    } else {
        if (counts)
            pack_changed(entry);
        delay_ns = delay_ns == BACKING_OFF ? back_off_ns(entry) : delay_ns;
        queue->enriched = true;
        if (delay_ns) {
            entry_hold_back(entry, core.now_ns + delay_ns);
        } else {
            pool_make_ready(entry);
            timer_set(entry);
        }
    }
}

/* Takes back any offer of it. False if its reader got there first, when it may be gone. */
bool entry_reclaim(struct entry *entry) {
    if (entry->state == OFFERED)
        feed_recall(entry->feed);
    return entry->state == READY || entry->state == DELAYED;
}

/* Puts an entry that has left its pool at the end of another. */
void entry_move(struct entry *entry, struct queue *queue, struct origin *origin) {
    entry_set_flow(entry, flow_acquire(queue, origin));
    entry->flags &= ~(SUSPECT | AWAITED);
    pack_changed(entry);
    entry_admit(entry);
    if (!(entry->flags & STORING))
        entry_arrive(entry);
}

COLD void entry_bury(struct entry *entry, unsigned outcome) {
    bool replicated = entry->flow->queue->settings.replicated;
    TRACE(entry, IPCRT_TRACE_DEAD, outcome, NULL);
    entry->flow->queue->counters->dead_lettered++;
    if (replicated) { /* the broker may let go only once the letter is on disk */
        journal_receipt(entry->flow->origin->client, entry->ticket, outcome);
        entry->flags = (entry->flags & ~CONFIRMS) | IPCRT_PERSISTENT;
        journal_put(entry);
    }
    entry_settle(entry, outcome);
    pool_remove(entry);
    if (replicated) {
        entry->correlation = 0;
        entry_set_shape(entry, entry->shape);
    }
    entry->flags &= ~(SYNCHRONOUS | DISPOSABLE);
    entry->flags |= outcome == IPCRT_EXPIRED ? DISPOSABLE : 0;
    entry->outcome = outcome & 15;
    entry->expires_ns = core.wall_ns;
    entry_move(entry, core.dead, entry->flow->origin);
}

void entry_throw_away(struct entry *entry, unsigned outcome) {
    TRACE(entry, IPCRT_TRACE_DROPPED, outcome, NULL);
    entry_discard(entry, outcome);
}

void entry_drop(struct entry *entry) {
    entry->flow->queue->counters->dropped++;
    if (entry->flow->queue->settings.keep_dropped)
        entry_bury(entry, IPCRT_EVICTED);
    else
        entry_throw_away(entry, IPCRT_EVICTED);
}

COLD void entry_expire(struct entry *entry) {
    entry->flow->queue->counters->expired++;
    if (entry->flags & SYNCHRONOUS)
        parcel_handed_over(entry); /* the send is over */
    if (entry->flags & AWAITED)
        reply_expired(entry);
    if (entry->flags & DISPOSABLE || entry->flow->queue->settings.discard_expired)
        entry_throw_away(entry, IPCRT_EXPIRED);
    else
        entry_bury(entry, IPCRT_EXPIRED);
}

/* Its payload failed its checksum, so all that is left of it counts as body. */
void entry_set_aside(struct entry *entry) {
    entry->flow->origin->references++;
    PUSH(core.notices,
         {.kind = IPCRT_DAMAGED, .subject = entry->serial, .origin = entry->flow->origin});
    entry->shape = (struct ipcrt_shape){.body = (uint32_t)entry_size(entry)};
    entry_bury(entry, IPCRT_CORRUPT);
}
